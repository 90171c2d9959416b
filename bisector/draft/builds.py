"""The window to search, from a report's claims, and the reporter's own Python and variant where they matter."""

import contextlib
import datetime as dt
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from packaging.version import Version

from bisector.draft.claims import Claim
from bisector.draft.model import Draft
from bisector.model.build import BuildSpec
from bisector.projects.torch.history import branch_cut, was_built
from bisector.repro import parse_build_spec, parse_python, parse_variant

T = TypeVar("T")

_OWN = (r"(?i:PyTorch version)(?: \(e\.g\., 1\.0\))?: *([\w.+]+)", r"\[pip3?\] torch==([\w.+]+)")
_READS_BYTECODE = re.compile(r"torch\.compile|_dynamo|torch\.export|\.compile\(")


@dataclass(frozen=True)
class _End:
    build: BuildSpec
    why: str
    guessed: bool = True


def add_builds(draft: Draft, claims: Sequence[Claim], text: str) -> None:
    own = _own_build(text)
    claims = _credible(claims, own)
    good, bad = _ends(claims, own, _built_from_source(text))
    is_fix = bool(good and bad and _is_before(bad.build, good.build))
    if good and is_fix:
        draft.notes.append(f"It seems to be fixed in {good.build}, so the search looks for the fix. Is that meant?")
    # Prose is easily misread, so an end is found only where the rest of the report fits it.
    alone = bool(bad and not good) and len({_position(build) for build in _all_named(claims, own)}) == 1
    fits = alone or bool(good and bad and not is_fix)
    for key, end in (("good", good), ("bad", bad)):
        if end:
            (draft.found if fits and not end.guessed else draft.guess)(key, str(end.build), end.why)
    if bad and bad.build.date and bad.build.version and not is_fix:
        release = Version(bad.build.version).base_version
        draft.notes.append(f"If the nightlies are not available, try releases. The one that they led to is {release}.")
    if not good:
        draft.missing.append("good: no version is said to work. Name one, or the search walks back to find one")
    if not bad:
        draft.missing.append("bad: no published version is said to fail. Name one, or the latest is taken")
    days = [_day_of(end.build) for end in (good, bad) if end]
    _add_python(draft, text, days)
    _add_variant(draft, text, own, days)


def _all_named(claims: Sequence[Claim], own: BuildSpec | None) -> list[BuildSpec]:
    return [claim.build for claim in claims] + ([own] if own else [])


def _credible(claims: Sequence[Claim], own: BuildSpec | None) -> list[Claim]:
    """Beside torch 2, a bare 1.5 is seldom a version. "The 2.4 nightly" gives way to one that is named."""
    builds = _all_named(claims, own)
    versions = [Version(build.version) for build in builds if build.version]
    nightlies = {Version(build.version).release[:2]: build for build in builds if build.version and build.date}
    credible = []
    for claim in claims:
        series = Version(claim.build.version or "2").release[:2]
        if not claim.bare or series >= (1, 10) or max(versions) < Version("2.1"):
            credible.append(replace(claim, build=nightlies.get(series, claim.build)) if claim.early else claim)
    return credible


def _own_build(text: str) -> BuildSpec | None:
    """The reporter's, as collect_env prints it. A transcript of each side prints two, and then neither counts."""
    for pattern in (_OWN[0] + r"\s+Is debug", *_OWN):
        if len(set(re.findall(pattern, text))) == 1:
            return _field(text, pattern, parse_build_spec)
    return None


def _built_from_source(text: str) -> BuildSpec | None:
    """The release that the reporter's own build, such as 2.6.0a0+git1234, led to."""
    return _field(text, r"(?i:PyTorch version): *(\d\.\d+\.\d)(?:a0|rc\d)", parse_build_spec)


def _ends(claims: Sequence[Claim], own: BuildSpec | None, led_to: BuildSpec | None) -> tuple[_End | None, _End | None]:
    """The narrowest window that the claims support. What is only named fills it up: the search tests both ends."""
    goods, bads = _side(claims, works=True), _side(claims, works=False)
    named = _side(claims, works=None)
    if not bads:
        plainly_good = {_position(end.build) for end in goods if not end.guessed}
        if own and _position(own) not in plainly_good:
            bads = [_End(own, "the reporter's own version")]
        elif later := [end for end in named if not goods or _is_before(goods[-1].build, end.build)]:
            bads = later[:1] if goods else later[-1:]
        elif led_to and _position(led_to) not in plainly_good:
            bads = [_End(led_to, "the release after the reporter's build from source")]
        elif goods and goods[0].build.is_release and any(claim.fixed for claim in claims):
            bads = named[-1:] or [_End(_series_before(goods[0].build), "the release before the one said to fix it")]
        elif goods and (named or (len(goods) > 1 and goods[-1].guessed)):
            bads = [_End(goods.pop().build, "the newest that the report names")]
    if bads and not goods:
        if own:
            named = sorted([*named, _End(own, "the reporter's own version")], key=lambda end: _position(end.build))
        goods = [end for end in named if _may_work(end.build, bads[0].build, claims)]
    pairs = [(good, bad) for good in reversed(goods) for bad in bads if _position(good.build) != _position(bad.build)]
    if not pairs:
        # From the newest, for the walk back passes the others, and they may have been misread.
        mine = [end for end in bads if own and _position(end.build) == _position(own)]
        return (goods[-1] if goods and not bads else None), ((mine or bads)[-1] if bads else None)
    # A regression before a fix, and two of a kind before a release paired with a nightly.
    return max(
        pairs,
        key=lambda pair: (
            _is_before(pair[0].build, pair[1].build),
            pair[0].build.is_release == pair[1].build.is_release,
        ),
    )


def _may_work(named: BuildSpec, bad: BuildSpec, claims: Sequence[Claim]) -> bool:
    """Not if the bad one "still" fails, nor if it is only the bad one's series, as 2.4 is for 2.4.1."""
    if not _is_before(named, bad) or any(claim.still for claim in claims if claim.build == bad):
        return False
    as_series = {claim.series for claim in claims if claim.build == named} == {True}
    return not (as_series and _position(named)[:3] == _position(bad)[:3])


def _side(claims: Sequence[Claim], *, works: bool | None) -> list[_End]:
    """One side's builds, oldest first. Of several claims about a build, the plainest and then the first decides."""
    by_build: dict[tuple[int, ...], list[Claim]] = {}
    for claim in sorted(claims, key=lambda claim: (claim.works is None, claim.inferred)):
        by_build.setdefault(_position(claim.build), []).append(claim)
    return [_end(said) for _, said in sorted(by_build.items()) if said[0].works == works]


def _end(said: Sequence[Claim]) -> _End:
    first = said[0]
    build = next((claim.build for claim in said if claim.build.version), first.build)  # rather than its date alone
    if first.works is None:
        return _End(build, "the report names it, with no verdict")
    verb = "works" if first.works else "fails"
    if any(claim.works == (not first.works) for claim in said):
        return _End(build, "the report can be read both ways")
    return _End(build, f"the report {'implies' if first.inferred else 'says'} that it {verb}", first.inferred)


def _series_before(release: BuildSpec) -> BuildSpec:
    major, minor, patch = Version(release.version or "0").release
    return BuildSpec(version=f"{major}.{minor}.0" if patch else f"{major}.{minor - 1}.0" if minor else "1.13.0")


def _position(build: BuildSpec) -> tuple[int, ...]:
    return (1, build.date.toordinal()) if build.date else (0, *Version(build.version or "0").release)


def _is_before(first: BuildSpec, second: BuildSpec) -> bool:
    if first.is_release != second.is_release and first.version and second.version:
        return Version(str(first)) < Version(str(second))
    return _position(first) < _position(second)


def _day_of(build: BuildSpec) -> dt.date:
    """A day whose nightlies were built for about the same Pythons and variants."""
    version = Version(build.version or "0")
    cut = branch_cut((version.major, version.minor))
    return build.date or (cut[0] if cut else dt.date.today())


def _add_python(draft: Draft, text: str, days: Sequence[dt.date]) -> None:
    """Left free where it hardly matters, so that the search takes one that is at hand and covers the window."""
    printed = _field(text, r"(?i:Python version): *(\d\.\d+)", parse_python)
    python = printed or _field(text, r".{0,300}?/python(3\.\d+)/(?:site|dist)-packages", parse_python)
    if not python:
        return
    discussed = re.search(rf"(?i)python ?{re.escape(python)}\b", str(draft.value("description")))
    pinned = "==" in str(draft.value("requirements"))
    if not all(was_built(day, python, "cpu") for day in days):
        draft.notes.append(f"The reporter's Python, {python}, is left out: not all of the window is built for it.")
    elif discussed or pinned or draft.value("device") == "cuda" or _READS_BYTECODE.search(draft.code):
        why = "from collect_env" if printed else "from the paths in the traceback"
        (draft.found if printed else draft.guess)("python", python, why)
    else:
        draft.notes.append(f"The reporter had Python {python}. If the bug does not show, try --python {python}.")


def _add_variant(draft: Draft, text: str, own: BuildSpec | None, days: Sequence[dt.date]) -> None:
    """Only a GPU's bug keeps it: others run on the small CPU wheels."""
    variant = (
        (own.variant if own else None)
        or _field(text, r"(CUDA) used to build PyTorch: *(\d+\.\d)", parse_variant)
        or _field(text, r"(ROCM) used to build PyTorch: *(\d+\.\d+)", parse_variant)
    )
    if not variant or variant == "cpu":
        return
    on_gpu = draft.value("device") == "cuda" and variant != "xpu"
    if on_gpu and all(was_built(day, "", variant) for day in days):
        draft.found("variant", variant, "the reporter's own build")
    elif draft.value("device") != "cpu":
        draft.notes.append(f"The reporter's variant, {variant}, is left out. One that suits the window will be chosen.")


def _field(text: str, pattern: str, parse: Callable[[str], T]) -> T | None:
    """The value on the first line that starts like `pattern`, as the lines of collect_env do."""
    if match := re.search(rf"(?m)^[ >*`-]{{0,8}}{pattern}", text):
        with contextlib.suppress(ValueError):
            return parse("".join(match.groups()))
    return None
