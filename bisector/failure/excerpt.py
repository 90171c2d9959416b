"""Cut a log of any size down to its head, its tail and the surroundings of each new error in between.

Only searches for literal text touch the bulk, so the careful line-by-line readers see a few megabytes at most.
"""

import re
from collections.abc import Iterable, Iterator

_BLOCK = 256 * 1024
_BEFORE, _AFTER = 12 * 1024, 4 * 1024
_MOST_PER_SIGN = 60
_GAP = "\n\n\n"  # ends whatever a reader was in the middle of

# One pattern each, because a pattern that starts with literal text is searched many times faster.
_SIGNS = tuple(
    re.compile(sign + r"[^\n]{0,160}")
    for sign in (
        r"Error(?![\w (])",
        r"Exception(?![\w (])",
        r"  raise ",
        r"E   +assert ",
        r"Fatal Python error",
        r"Segmentation fault",
        r"core dumped",
        r"Killed\b",
        r"exitcode *:",
        r"terminate called",
        r"##\[error\]",
    )
)
_ZEROS = str.maketrans("123456789", "000000000")
_NUMBER = re.compile(r"\d[\da-fx.]*")


def excerpt(pieces: Iterable[str]) -> str:
    """The pieces may be cut anywhere. A log of up to 768 KiB comes back whole."""
    kept: list[str] = []
    seen: list[set[str]] = [set() for _ in _SIGNS]
    waiting: list[str] = []
    before, owed = "", _BLOCK
    for block in _blocks(pieces):
        waiting.append(block)
        if len(waiting) > 2:
            text = before + waiting.pop(0)
            # A sign may begin in this block and end in the next.
            spots = _new_signs(text[len(before) :] + waiting[0][:200], seen)
            before, owed = _keep(text, len(before), owed, [len(before) + spot for spot in spots], kept)
    return "".join(kept) + (_GAP if len(before) == _BEFORE else "") + before + "".join(waiting)


def _keep(text: str, start: int, owed: int, spots: list[int], kept: list[str]) -> tuple[str, int]:
    """Keep what lies round the spots. Returns the end that was not kept, and how much of the next block is wanted."""
    end = start + owed if owed else 0
    kept.append(text[:end])
    for spot in spots:
        if spot - _BEFORE > end or (not end and start == _BEFORE):
            kept.append(_GAP)
        kept.append(text[max(end, spot - _BEFORE) : spot + _AFTER])
        end = max(end, spot + _AFTER)
    return text[max(end, len(text) - _BEFORE) :], max(0, end - len(text))


def _new_signs(text: str, seen: list[set[str]]) -> list[int]:
    spots = []
    for sign, shapes in zip(_SIGNS, seen, strict=True):
        if len(shapes) >= _MOST_PER_SIGN:
            continue
        found = sign.findall(text)
        # Repeats that differ only in their digits are dropped in bulk.
        for zeroed, line in dict(zip("\n".join(found).translate(_ZEROS).split("\n"), found, strict=False)).items():
            shape = _NUMBER.sub("", zeroed)
            if shape not in shapes and len(shapes) < _MOST_PER_SIGN:
                shapes.add(shape)
                spots.append(text.find(line))
    return sorted(spots)


def _blocks(pieces: Iterable[str]) -> Iterator[str]:
    held: list[str] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= _BLOCK:
            text = "".join(held)
            size %= _BLOCK
            yield from (text[start : start + _BLOCK] for start in range(0, len(text) - size, _BLOCK))
            held = [text[len(text) - size :]]
    yield "".join(held)
