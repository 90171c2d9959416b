"""The two ends, and the Python and variant of the reporter's own build."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from packaging.version import Version

from bisector.draft.claims import Claim
from bisector.draft.model import Draft
from bisector.model.build import BuildSpec
from bisector.repro import parse_build_spec, parse_python, parse_variant

T = TypeVar("T")


def add_builds(draft: Draft, claims: Sequence[Claim], text: str) -> None:
    own = _field(text, r"(?i:PyTorch version)(?: \(e\.g\., 1\.0\))?: *([\w.+]+)", parse_build_spec)
    own = own or _field(text, r"\[pip3?\] torch==([\w.+]+)", parse_build_spec)
    good, bad = _ends(claims, own)
    if good and bad and _is_before(bad.build, good.build):
        draft.notes.append("The good build is later than the bad one, so the search looks for the fix. Is that meant?")
        good = replace(good, inferred=True)
    if good:
        (draft.guess if good.inferred else draft.found)("good", str(good.build), _why(good, "works"))
    else:
        draft.missing.append("good: no version is said to work. Name one, or the search walks back to find one")
    if bad:
        (draft.guess if bad.inferred else draft.found)("bad", str(bad.build), _why(bad, "fails"))
    else:
        draft.missing.append("bad: no published version is said to fail. Name one, or the latest is taken")
    ends = [claim.build for claim in (good, bad) if claim]
    _add_python(draft, text)
    _add_variant(draft, text, own, ends)


def _why(claim: Claim, verb: str) -> str:
    return f"the report implies that it {verb}" if claim.inferred else f"the report says that it {verb}"


def _ends(claims: Sequence[Claim], own: BuildSpec | None) -> tuple[Claim | None, Claim | None]:
    """The narrowest window that the claims support."""
    goods, bads = _side(claims, works=True), _side(claims, works=False)
    if own and not bads and all(claim.inferred or _position(claim.build) != _position(own) for claim in goods):
        bads = [Claim(own, works=False, inferred=True)]
    pairs = [(good, bad) for good in reversed(goods) for bad in bads if _position(good.build) != _position(bad.build)]
    if not pairs:
        return (goods[-1] if goods and not bads else None), (bads[0] if bads else None)
    # A regression before a fix, and two of a kind before a release paired with a nightly.
    return max(
        pairs,
        key=lambda pair: (
            _is_before(pair[0].build, pair[1].build),
            pair[0].build.is_release == pair[1].build.is_release,
        ),
    )


def _side(claims: Sequence[Claim], *, works: bool) -> list[Claim]:
    """One side's claims, oldest first, less those that a plainer or earlier claim contradicts."""
    firmest: dict[tuple[int, ...], Claim] = {}
    for claim in sorted(claims[:200], key=lambda claim: claim.inferred):
        firmest.setdefault(_position(claim.build), claim)
    return [firmest[position] for position in sorted(firmest) if firmest[position].works == works]


def _position(build: BuildSpec) -> tuple[int, ...]:
    return (1, build.date.toordinal()) if build.date else (0, *Version(build.version or "0").release)


def _is_before(first: BuildSpec, second: BuildSpec) -> bool:
    if first.is_release != second.is_release and first.version and second.version:
        return Version(str(first)) < Version(str(second))
    return _position(first) < _position(second)


def _add_python(draft: Draft, text: str) -> None:
    if python := _field(text, r"(?i:Python version): *(\d\.\d+)", parse_python):
        draft.found("python", python, "from collect_env; remove it if the good build has no such wheel")
    elif python := _field(text, r".{0,300}?/python(3\.\d+)/(?:site|dist)-packages", parse_python):
        draft.guess("python", python, "from the paths in the traceback")
    else:
        draft.notes.append("No usable Python version was found. One that covers the window will be chosen.")


def _add_variant(draft: Draft, text: str, own: BuildSpec | None, ends: Sequence[BuildSpec]) -> None:
    variant = (
        (own.variant if own else None)
        or _field(text, r"(CUDA) used to build PyTorch: *(\d+\.\d)", parse_variant)
        or _field(text, r"(ROCM) used to build PyTorch: *(\d+\.\d+)", parse_variant)
        or _field(text, r"CUDA used to build PyTorch: *(None)", lambda _: "cpu")
    )
    needs_cuda = any(entry.key == "device" and entry.value == "cuda" for entry in draft.entries)
    series = {end.version.split(".")[1] for end in ends if end.version}
    elsewhere = own and own.version and len(ends) == 2 and series and own.version.split(".")[1] not in series
    if variant is None:
        draft.notes.append("No variant was found. One that suits the window and this machine will be chosen.")
    elif elsewhere or (needs_cuda and variant in ("cpu", "xpu")):
        draft.notes.append(
            f"The variant in collect_env, {variant}, is left out: it does not fit the rest of the report."
        )
    else:
        draft.found("variant", variant, "from collect_env; remove it if the good build has no such wheel")


def _field(text: str, pattern: str, parse: Callable[[str], T]) -> T | None:
    """The value on the first line that starts like `pattern`, as the lines of collect_env do."""
    if match := re.search(rf"(?m)^[ >*`-]{{0,8}}{pattern}", text):
        with contextlib.suppress(ValueError):
            return parse("".join(match.groups()))
    return None
