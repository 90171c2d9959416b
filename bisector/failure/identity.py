"""Decide whether two failures are one.

Taking two failures for one blames the wrong build, while taking one for two only widens the answer. So in doubt
they differ.
"""

import hashlib
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

from bisector.failure.messages import SENTENCE_ENDS, masked_words
from bisector.failure.stacks import is_own, own_frames, waiting_stacks
from bisector.model.failure import Failure, Frame

# Subclasses that newer releases raise where older ones raised RuntimeError, with the same words.
_RUNTIME_ERRORS = re.compile(r"Dist(?:Backend|Store|Network)?Error|OutOfMemoryError|AcceleratorError|_?LinAlgError")
_NAME = re.compile(r"['_.:\d]|[a-z][A-Z]")
_BLOCKING = re.compile(r"distributed|multiprocessing|threading\.py|queue\.py|selectors\.py")
_LOOP_LINES = 5  # how far apart two samples of one busy loop may be

Words = tuple[str, ...]


def same_failure(a: Failure, b: Failure) -> bool:
    if a.kind != b.kind or _family(a.type) != _family(b.type):
        return False
    if a.kind == "metric":
        return True
    if a.kind == "hang":
        return _same_hang(a, b)
    if a.kind == "signal":
        return _same_native_words(a, b) and _same_lines(own_frames(a.frames)[-1:], own_frames(b.frames)[-1:])
    return _alike(_words(a), _words(b)) and _same_source(a, b) and _same_relatives(a, b)


def fingerprint(failure: Failure) -> str:
    """Stable across runs, builds and moved lines. Unlike `same_failure`, it cannot allow for rewording."""
    own = own_frames(failure.frames)
    parts = [failure.kind, _family(failure.type)]
    if failure.kind in ("signal", "hang"):
        parts += [frame.function for frame in own]
    elif failure.kind != "metric":
        words = _words(failure)
        parts += _first_sentence(words) if len(_first_sentence(words)) >= 3 else words
        parts += [_code(frame) for frame in (own if words else [*own, *failure.frames[-1:]]) if not _raises(frame)]
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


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


def _same_native_words(a: Failure, b: Failure) -> bool:
    """The allocator's complaints vary with the heap, so only C++ exceptions and assertions are compared."""
    said = [each.message.partition(": ")[2] for each in (a, b)]
    if not all(said) or any(re.match(r"\w+\(\): |double free|corrupted", text) for text in said):
        return True
    return _alike(masked_words(said[0]), masked_words(said[1]))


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
