"""Decide whether two failures are one.

Rule 8: two failures are the same only on evidence. Where the message says little, the place must agree. Where nothing
identifies a failure, `is_anonymous` says so.

Taking two failures for one blames the wrong build, while taking one for two only widens the answer. So in doubt
they differ.
"""

import hashlib
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from bisector.failure.messages import SENTENCE_ENDS, is_generic, is_vague, lead, masked_words, without_frames
from bisector.failure.stacks import is_own, own_frames, waiting_stacks
from bisector.model.failure import Failure, Frame

# Subclasses that newer releases raise where older ones raised RuntimeError, with the same words.
_RUNTIME_ERRORS = re.compile(r"Dist(?:Backend|Store|Network)?Error|OutOfMemoryError|AcceleratorError|_?LinAlgError")
_NAME = re.compile(r"['_.:\d]|[a-z][A-Z]")
_BLOCKING = re.compile(r"distributed|multiprocessing|threading\.py|queue\.py|selectors\.py")
_LOOP_LINES = 5  # how far apart two samples of one busy loop may be
_IN_PACKAGE = re.compile(r"(?:.*(?:site|dist)-packages/|(?:.*?/)??(?=torch/))(.+)")
_COMPARES = re.compile(r"(?:torch|numpy)/testing/|_pytest/")  # these only report what their caller found
_NATIVE_FILE = re.compile(r"(?<![\w.+-])((?:\w[\w.+-]*+/)?[\w.+-]+\.(?:cpp|cc|cuh?|hpp|h|c|mm))\"?:\d")
_PRINTED_FRAME = re.compile(r'^ *File "([^"\n]+)", line \d+, in (.+)', re.MULTILINE)
_COMMON_KEY = re.compile(r"-?\d{1,4}|None|'\w*'|")
_MEASURED = ("metric", "difference")  # these have no place, and their words are only figures

Words = tuple[str, ...]


class _Place(NamedTuple):
    file: str  # below site-packages
    function: str  # empty where it is not known


def same_failure(a: Failure, b: Failure) -> bool:
    if a.kind != b.kind or _family(a.type) != _family(b.type):
        return False
    if a.kind in _MEASURED:
        return True
    if a.kind == "hang":
        return _same_hang(a, b)
    if (says_little(a) or says_little(b)) and not _places_agree(a, b):
        return False
    if a.kind == "signal":
        return _same_native_words(a, b) and _same_lines(own_frames(a.frames)[-1:], own_frames(b.frames)[-1:])
    return _alike(_words(a), _words(b)) and _same_source(a, b) and _same_relatives(a, b) and _same_output(a, b)


def says_little(failure: Failure) -> bool:
    """Whether unrelated bugs are likely to give this very message."""
    if failure.kind in ("hang", *_MEASURED):
        return failure.kind == "hang"
    if failure.kind == "signal":
        return is_generic(_native_words(failure))
    if failure.type == "KeyError" and " " not in failure.message:
        return bool(_COMMON_KEY.fullmatch(lead(failure.message)))
    return is_generic(failure.message)


def is_anonymous(failure: Failure) -> bool:
    """Neither its message, nor what was printed before it, nor a place tells it from other failures."""
    if not says_little(failure) or _frames(failure) or _native_file(failure):
        return False
    # A line of a word or two, such as "torch 2.7.0" or "step 3", is no account of an error.
    accounts = [text for text in _printed(failure) if not is_vague(text)][-1:]
    accounts += [text.partition(": ")[2] for text in failure.related if failure.kind == "exception"]
    return not any(not is_generic(text) and _is_sentence_or_name(masked_words(text)) for text in accounts)


def same_place(a: Failure, b: Failure) -> bool:
    """False only on evidence that the two arise in different places. Lines move, so they are never compared."""
    files = _native_file(a), _native_file(b)
    if files[0] and files[1]:
        return all(x == y for x, y in zip(*(reversed(file.split("/")) for file in files), strict=False))
    here, there = _python_place(a), _python_place(b)
    if here is None or there is None:
        return True
    return here.file == there.file and (here.function == there.function or not here.function or not there.function)


def may_have_moved(a: Failure, b: Failure) -> bool:
    """Whether two in different places look like one bug whose function was renamed, or moved to another file."""
    here, there = _python_place(a), _python_place(b)
    if says_little(a) or here is None or there is None:
        return False
    return here.file == there.file or here.function == there.function


def place_of(failure: Failure) -> str | None:
    """Where it arises, in words: "torch/core.py, in work", or "c10d/reducer.cpp"."""
    place = _python_place(failure)
    return _native_file(failure) or (place and ", in ".join(filter(None, place)))


def fingerprint(failure: Failure) -> str:
    """Stable across runs, builds and moved lines. Unlike `same_failure`, it cannot allow for rewording."""
    own = own_frames(failure.frames)
    parts = [failure.kind, _family(failure.type)]
    if failure.kind in ("signal", "hang"):
        parts += [frame.function for frame in own]
    elif failure.kind not in _MEASURED:
        words = _words(failure)
        parts += _first_sentence(words) if len(_first_sentence(words)) >= 3 else words
        parts += [_code(frame) for frame in (own if words else [*own, *failure.frames[-1:]]) if not _raises(frame)]
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


def _frames(failure: Failure) -> Sequence[Frame]:
    if failure.kind == "exit" and not failure.frames:  # a handler may have printed a traceback
        return [Frame(file=file, function=function) for file, function in _PRINTED_FRAME.findall(failure.traceback)]
    return failure.frames


def _native_file(failure: Failure) -> str:
    """With its own folder at most: the rest of the path depends on the machine that built it."""
    found = _NATIVE_FILE.search(lead(failure.message)) if failure.kind not in ("hang", *_MEASURED) else None
    return found[1] if found else ""


def _python_place(failure: Failure) -> _Place | None:
    """The innermost frame in an installed package, unless that only called the repro's own code, which then failed."""
    if failure.kind in ("hang", *_MEASURED):
        return None
    for frame in takewhile(lambda frame: not is_own(frame), reversed(_frames(failure))):
        if (found := _IN_PACKAGE.match(frame.file.replace("\\", "/"))) and not _COMPARES.match(found[1]):
            return _Place(found[1], frame.function.strip("?"))
    return None


def _places_agree(a: Failure, b: Failure) -> bool:
    """Beyond `same_place`: one that arises in the repro itself is not one that arises in a package."""
    both_have_stacks = _frames(a) and _frames(b)
    return same_place(a, b) and not (both_have_stacks and (place_of(a) is None) != (place_of(b) is None))


def _printed(failure: Failure) -> list[str]:
    """The last lines of a program that exited by itself, less those of stacks."""
    lines = without_frames(failure.traceback).splitlines() if failure.kind == "exit" else []
    return [text for text in lines if masked_words(text)]


def _same_output(a: Failure, b: Failure) -> bool:
    """A script's last line may be the same whatever it caught. One build may print more lines, but not other ones."""
    if not (_printed(a) and _printed(b)):
        return True
    lines_a, lines_b = ({masked_words(text) for text in _printed(each)} for each in (a, b))
    ends_a, ends_b = _last_words(a), _last_words(b)
    ends_alike = len(ends_a) == len(ends_b) and all(map(_alike, ends_a, ends_b))
    return ends_alike and (_all_alike(lines_a, lines_b) or _all_alike(lines_b, lines_a))


def _last_words(failure: Failure) -> list[Words]:
    """The printed lines from the last one back to the first that says anything, each once."""
    lines = _printed(failure)[::-1]
    vague = len(list(takewhile(is_vague, lines)))
    return list(dict.fromkeys(map(masked_words, lines[: vague + 1])))


def _all_alike(lines: set[Words], others: set[Words]) -> bool:
    return all(any(_alike(line, other) for other in others) for line in lines)


def _is_sentence_or_name(words: Words) -> bool:
    return sum(word[0].isalpha() for word in words) >= 3 or any(word[0] == "'" for word in words)


def _family(kind: str) -> str:
    name = kind.rpartition(".")[2]
    return "RuntimeError" if _RUNTIME_ERRORS.fullmatch(name) else name


def _words(failure: Failure) -> Words:
    return masked_words(failure.message, keep_small_numbers=failure.type == "KeyError" and " " not in failure.message)


def _first_sentence(words: Words) -> Words:
    return tuple(takewhile(lambda word: word not in SENTENCE_ENDS, words))


def _alike(a: Words, b: Words) -> bool:
    """Equal, or equal but for a tail that was added or reworded."""
    if a == b:
        return True
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))
    tail_a, tail_b = a[shared:], b[shared:]
    if sum(word[0].isalpha() for word in a[:shared]) < 3:
        return False
    if not tail_a or not tail_b:
        return True
    names_a, names_b = ({word for word in _first_sentence(tail) if _NAME.search(word)} for tail in (tail_a, tail_b))
    if names_a and names_b and names_a != names_b:
        return False
    if shared >= min(len(_first_sentence(a)), len(_first_sentence(b))):
        return True
    if a[shared - 1] == "," and shared > 5:
        return True
    return shared >= 4 and _reworded(_first_sentence(tail_a), _first_sentence(tail_b))


def _reworded(a: Words, b: Words) -> bool:
    # A word or two swapped for others is another subject ("forward", "backward"), not another wording.
    if len(a) == len(b) and sum(x != y for x, y in zip(a, b, strict=True)) <= 2:
        return False
    fewer, more = sorted(({word[:5].lower() for word in tail if len(word) > 3} for tail in (a, b)), key=len)
    return len(fewer & more) * 2 > len(fewer)


def _code(frame: Frame) -> str:
    return "".join(frame.code.partition("  #")[0].split())


def _raises(frame: Frame) -> bool:
    """Such a line only spells the message."""
    return frame.code.startswith("raise ")


def _same_source(a: Failure, b: Failure) -> bool:
    """The repro's own statements on the way to both are the same, wherever they now stand in the file."""
    pairs = list(zip(reversed(own_frames(a.frames)), reversed(own_frames(b.frames)), strict=False))
    if not _words(a) and a.frames and b.frames:
        pairs.append((a.frames[-1], b.frames[-1]))  # without a message, only the statement tells
    return all(_same_statement(x, y) for x, y in pairs)


def _same_statement(a: Frame, b: Frame) -> bool:
    if a.code and b.code:
        return _code(a) == _code(b) or (_raises(a) and _raises(b))
    return _same_lines([a], [b]) if is_own(a) else a.function == b.function


def _same_relatives(a: Failure, b: Failure) -> bool:
    """One wrapper round two different causes makes two failures. A cause that only one build shows does not."""
    fewer, more = sorted(([masked_words(text) for text in each.related] for each in (a, b)), key=len)
    return not fewer or any(_alike(x, y) for x in fewer for y in more)


def _native_words(crash: Failure) -> str:
    """A C++ exception or assertion. The allocator's complaints vary with the heap, so they do not count."""
    said = crash.message.partition(": ")[2]
    return "" if re.match(r"\w+\(\): |double free|corrupted", said) else said


def _same_native_words(a: Failure, b: Failure) -> bool:
    said = _native_words(a), _native_words(b)
    return not all(said) or _alike(masked_words(said[0]), masked_words(said[1]))


def _same_lines(a: Sequence[Frame], b: Sequence[Frame], slack: int = 0) -> bool:
    """For stacks without source text. A repro does not change while it is bisected, so its line numbers count."""
    for x, y in zip(a, b, strict=False):
        if x.function != y.function:
            return False
        if x.code and y.code:
            if _code(x) != _code(y):
                return False
        elif x.line and y.line and x.line != y.line and PurePath(x.file).name == PurePath(y.file).name:
            return abs(x.line - y.line) <= slack
    return True


def _same_hang(a: Failure, b: Failure) -> bool:
    stacks_a, stacks_b = (list(waiting_stacks(each.traceback).values()) or [each.frames] for each in (a, b))
    return _all_among(stacks_a, stacks_b) or _all_among(stacks_b, stacks_a)


def _all_among(stacks: list[tuple[Frame, ...]], others: list[tuple[Frame, ...]]) -> bool:
    return all(any(_same_wait(stack, other) for other in others) for stack in stacks)


def _same_wait(a: tuple[Frame, ...], b: tuple[Frame, ...]) -> bool:
    blocked = all(stack and not is_own(stack[-1]) and _BLOCKING.search(stack[-1].file) for stack in (a, b))
    # A busy loop is caught on any of its lines. Two different calls are two different hangs, however near.
    may_loop = not blocked and len({_callee(a), _callee(b)} - {None}) < 2
    return _same_lines(own_frames(a), own_frames(b), slack=_LOOP_LINES if may_loop else 0)


def _callee(stack: tuple[Frame, ...]) -> str | None:
    """The function that the repro's innermost frame called."""
    below = list(takewhile(lambda frame: not is_own(frame), reversed(stack)))
    return below[-1].function if below else None
