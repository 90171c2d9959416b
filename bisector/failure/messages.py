"""What a message says, less all that varies between runs, and whether `expect` names it."""

import functools
import re
from collections.abc import Sequence

from bisector.failure.lines import plain
from bisector.model.failure import Expectation, Failure

_LONGEST_LEAD = 1000
_SOURCE = r"[\w.+-]{1,80}\.(?:cpp|cc|cuh?|hpp|h|c|py|mm)"
_VARYING = [
    (re.compile(pattern), mask)
    for pattern, mask in (
        (r"\w{2,10}://\S+", "<path>"),
        (
            r"(?<![\w.+@~-])(?:[A-Za-z]:\\|\.{0,2}/(?=\w))[\w.+@~=/\\-]*[\w/]",
            "<path>",
        ),
        (rf"(?<![\w./+-])(?:(?:[\w.+-]++/)++{_SOURCE}\b|{_SOURCE}(?=\"?:\d))", "<path>"),
        (r"[\"']?<path>[\"']?(?::\d+)*", "<path>"),
        (r" at <path>,? please report a bug to PyTorch\.?", ""),
        (r"^\[(?:enforce fail at )?<path>\][ .]*", ""),
        (r"\b(?:tmp|temp(?=[_-])|pymp-|psm_|nccl-)[\w-]{5,}", "<tmp>"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-fA-F]+\b", "#"),
        (r"\b(?=[a-z]*+\d)(?:[0-9a-f]{7,}|[0-9a-z]{20,})\b|\d{5,}", "#"),
        (r"\b\d+\.\d+\.\d+[\w.+#]*[\w#]|\b\d+\.\d+\.\d+", "#"),
    )
]
_QUOTED = re.compile(r"((?<!\w)'[^'\s]{1,200}'|\"[^\"\s]{1,200}\")")
_NUMBER = re.compile(
    r"[-+]?(?:(?<![\w#])(?<![A-Za-z]\.)[\d#]+(?:\.[\d#]*)?(?:e[-+]?\d+)?(?:x[\d#]+)*|\b(?:nan|inf)\b)"
    r"(?: ?(?:[KMGT]i?B|bytes?|[mun]?s)\b)?|(?<=rank)\d+"
)
_NUMBERS = re.compile(r"#(?:[\s,\[\]().]*+#)*(?:,(?=\)))?")
_WORD = re.compile(r"'[^'\s]+'|\"[^\"\s]+\"|<\w+>|\w+(?:(?:\.|::)\w+)*|#|[.!?;,](?= |$)|[<>=!]=?")
SENTENCE_ENDS = frozenset(".!?;")


_QUOTED_FRAME = re.compile(r'^ *File "[^"\n]+", line \d+.*\n {4,}.*', re.MULTILINE)


# Words that any error may use.
_VAGUE = frozenset(
    """a abort aborted aborting above an and argument arguments assert assertion bad be been broken bug bye call case
    check checks code details did do done error errors exception exit exited exiting expected fail failed failing fails
    failure failures false fatal finished for found get got happen happened has have here implemented in incorrect input
    internal invalid is issue it log mismatch never no none not occurred of ok oops operation output path please rank
    reach reachable reached regression report repro reproduced result results run see should some something state status
    step supported test tests the this to true type unexpected unimplemented unknown unreachable unsupported value was
    went with wrong yet""".split()  # noqa: SIM905
)
# What Python, test frameworks and torch's kernels say for any number of unrelated bugs.
_STOCK = re.compile(
    r"NoneType|'(?:int|float|bool|str|list|tuple|dict|set|function|Tensor)' object |unhashable type|unsupported operand"
    r"|out of (?:range|bounds)|(?:division|modulo) by zero|values to unpack|maximum recursion depth|math domain error"
    r"|pop from (?:an )?empty|empty sequence|during iteration|returned NULL without|Invalid argument"
    r"|^assert |are not (?:almost )?(?:close|equal)|Not equal to tolerance|is not (?:true|false|None)$|s differ\b"
    r"|unexpectedly None|not raised|DID NOT RAISE"
    r"|INTERNAL ASSERT FAILED|enforce fail|to be true, but got false|_Map_base::at|_M_range_check|std::\w+$"
    r"|must match the size of tensor|shapes cannot be multiplied|is invalid for input of size|[Ee]xpected scalar type"
    r"|tensors to be on the same device|does not require grad|modified by an inplace operation|graph a second time"
    r"|(?:CUDA|HIP|NCCL|cuDNN) error|bytes left out"
)


def lead(message: str) -> str:
    """The first line, and the next where the first only announces it. Later lines may be other output."""
    lines = [line.strip() for line in plain(message[: 4 * _LONGEST_LEAD]).splitlines() if line.strip()]
    count = next((index for index, line in enumerate(lines) if not line.endswith(":")), len(lines))
    return " ".join(lines[: count + 1])[:_LONGEST_LEAD]


@functools.lru_cache(maxsize=1024)
def masked_words(message: str, *, keep_small_numbers: bool = False) -> tuple[str, ...]:
    text = lead(message)
    for pattern, mask in _VARYING:
        text = pattern.sub(mask, text)
    if not keep_small_numbers:
        # Digits in a quoted name, such as '1.weight', are part of the name.
        parts = _QUOTED.split(text)
        text = "".join(
            part if index % 2 and _is_name(part) else _NUMBER.sub("#", part) for index, part in enumerate(parts)
        )
        text = _NUMBERS.sub("#", text)
    words = _WORD.findall(text)
    while words and words[-1] in {*SENTENCE_ENDS, ","}:
        words.pop()
    return tuple(word.replace('"', "'") for word in words)


def is_vague(message: str) -> bool:
    """It says that something failed, if that, and nothing of what."""
    words = [word.strip("<>").lower() for word in masked_words(message)]
    return all(word in _VAGUE for word in words if any(map(str.isalpha, word)))


def is_generic(message: str) -> bool:
    return is_vague(message) or bool(_STOCK.search(lead(message)))


def without_frames(text: str) -> str:
    return _QUOTED_FRAME.sub("", plain(text))


def _is_name(quoted: str) -> bool:
    return any(map(str.isalpha, quoted)) and not quoted[1:].startswith("cuda:")


def matches(expect: Sequence[Expectation], failure: Failure) -> bool:
    return any(_matches(entry, failure) for entry in expect)


def _matches(entry: Expectation, failure: Failure) -> bool:
    if entry.hang:
        return failure.kind == "hang"
    if entry.signal:
        return failure.kind == "signal" and failure.type == entry.signal
    texts = _said(failure)
    if entry.regex:
        return any(re.search(entry.regex, form, re.MULTILINE) for text in texts for form in (text, _squeezed(text)))
    wanted = _squeezed(plain(entry.text or ""))
    return bool(wanted) and any(wanted in _squeezed(text) for text in texts)


def _said(failure: Failure) -> list[str]:
    """Never source lines: `assert ok, "text"` shows its text in every traceback that passes through it."""
    texts = [f"{failure.type}: {failure.message}", failure.message, *failure.related]
    if failure.kind == "exit":
        texts.append(failure.traceback)
    return [without_frames(text) for text in texts]


def _squeezed(text: str) -> str:
    return " ".join(text.split())
