"""The builds that a report names: which work, which fail, and the reporter's own Python and variant."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from packaging.version import Version

from bisector.draft.model import Draft
from bisector.model.build import BuildSpec
from bisector.repro import parse_build_spec, parse_python, parse_variant

_MENTION = re.compile(
    r"(?<![\w./])(?:(?:py)?torch[-=]{0,2}|pt)?v?"
    r"(?P<build>[12]\.\d\d?(?:\.\d\d?)?(?:\.?dev20\d{6})?|(?:dev)?20[12]\d(?P<dash>[-/]?)[01]\d(?P=dash)[0-3]\d)"
    r"(?:\.[x*](?!\w))?(?:\+[a-z][\w.]{0,30}\w)?"
    r"(?![\w/%]|\.\w| ?(?:x|ms|s|sec|seconds|us|times|[kmg]i?b|it/s)\b)"
)
_NOT = r"(?:\bnot|n't|\bno longer|\bnever|\bcannot|\bstop(?:ped|s)?|\bfail(?:s|ed)? to|\bunable to)"
_TROUBLE = (
    r"(?:fail|break|broke|crash|error|bug\b|issue|problem|regress|segfault|segmentation|hang|rais|throw|wrong|incorrect"
    r"|occur|happen|repro|affect|present|appear|observ|encounter|slow|leak|bad\b|exception|nan\b|oom\b|deadlock|stuck)"
)
_SUCCESS = r"(?:work(?!a|er|fl|sp)|pass(?:es|ed|ing)?\b|fine\b|good\b|ok(?:ay)?\b|succe|correct|as expected|fixed)"
_FILLER = r"(?: (?!work|pass|and\b)[\w']{1,12}){0,3}?"
_CUES = re.compile(
    rf"(?P<denied>{_NOT}(?: \w{{1,12}}){{0,2}}? (?:{_SUCCESS}|run))"
    rf"|(?P<good>(?:{_NOT}|\bno|\bwithout){_FILLER} (?:{_TROUBLE}|exist|see|show|there|trigger|the case)\w*"
    rf"(?: \w{{1,4}} {_TROUBLE}\w*)?|\bunaffected|\bcomplete[sd]\b|\b(?:runs|ran)(?=\W?$| (?:in|on|with|under)\b)"
    rf"|\b{_SUCCESS}|\b(?:goes|went) away|\bdisappear|\b(?:re)?solve[sd]|\bfixes|[✅✔✓])"
    rf"|(?P<bad>\b{_TROUBLE}|\b\w{{1,30}}error\b|\b(?:introduced|new in|die[sd]|(?:see|get)\w* (?:it|this))\b|[❌✗✘])"
)
_CLAUSES = re.compile(r"[.!?] |;|\b(?:but|while|whereas|however|although|though|yet|unlike)\b")
_BEFORE_TORCH = re.compile(
    r"(?:py)?torch|pt|in|on|with|to|from|since|and|or|than|until|till|before|after|at|of|for|as|is|was|using|use|under"
    r"|between|vs|versus|both|also|even|including|through|starting|stable|latest|current|the|a|nightly|nightlies"
    r"|good|bad|ok|(?:work|fail|pass|broke)\w*|first|last|previous|old|older|new|newer|this|that|only|not|tried|tested|used|"
)
_SKIPPED = re.compile(r"versions?|releases?|builds?|v")
_JOINED = re.compile(r"[ ,/]*(?:and|or|to|->|→)? *")
_MOVE = re.compile(r"\b(?:(?P<up>upgrad|updat|bump|migrat|mov(?=e|ing)|switch)|downgrad|revert|roll(?:ed|ing)? ?back)")
_CONTRARY = re.compile(r"\bnot (?:in|on|with|for)\b|(?:n't|\b(?:does|did|is) not)\W*$")
_MOST = 20  # clauses in a line, and versions in a clause
# The version that a verdict is measured against has the other verdict.
_OTHER_SIDE = {
    False: re.compile(
        r"(?:(?<!older )(?<!earlier )\bthan(?: in| on| with)?|after|above|(?<![-=])>"
        r"|regress\w* from|compared \w+|\bvs)$"
    ),
    True: re.compile(r"(?:(?:earlier|older|lower) than|before|prior to|below|<)$"),
}


@dataclass(frozen=True)
class Claim:
    build: BuildSpec
    works: bool
    inferred: bool = False  # it follows from the words, such as "fails after 2.3", but is not said


def find_claims(prose: Iterable[str]) -> list[Claim]:
    claims: list[Claim] = []
    heading: bool | None = None  # what a line such as "Works with:" says of the list below it
    for line in prose:
        text = re.sub(r"https?://\S+|[`\"*]|(?<!\w)'|'(?!\w)", "", line[:2000].lower().replace("\u2019", "'")).strip()
        if not text or re.match(r"\[(pip3?|conda)\]|pytorch version: [\w.+]+$", text):
            continue
        if _MENTION.search(text):
            claims += _in_line(text, heading)
        else:
            cues = list(_CUES.finditer(text)) if text.endswith(":") else []
            heading = cues[-1].lastgroup == "good" if cues else None
    return claims


def _in_line(text: str, heading: bool | None) -> Iterator[Claim]:
    dated = "nightl" in text or "dev20" in text
    last: bool | None = None
    for clause in islice(_clauses(text), _MOST):
        cues = list(_CUES.finditer(clause))
        # "but not in 2.3" and "with 2.4 it doesn't" turn round what was said last.
        default = not last if last is not None and _CONTRARY.search(clause) else heading
        yield from _in_clause(clause, cues, default, dated=dated)
        last = cues[-1].lastgroup == "good" if cues else last


def _clauses(text: str) -> Iterator[str]:
    """A comma, a bracket or an "and" ends a clause only where each side has a version and a verdict of its own."""
    for sentence in _CLAUSES.split(text):
        start = 0
        for joint in islice(re.finditer(r", | and | \(", sentence), _MOST):
            left, right = sentence[start : joint.start()], sentence[joint.end() :]
            rest = _MENTION.sub("", re.split(r", | and | \(", right, maxsplit=1)[0])
            judged = _CUES.search(left) and (_CUES.search(rest) or _CONTRARY.search(rest))
            if judged and _MENTION.search(left) and _MENTION.search(right):
                yield left
                start = joint.end()
        yield sentence[start:]


def _in_clause(clause: str, cues: list[re.Match[str]], default: bool | None, *, dated: bool) -> Iterator[Claim]:
    mentions = list(islice(_mentions(clause, dated=dated), _MOST))
    if not mentions:
        return
    # "2.3 works 2.4 fails" puts each cue after its version; "works in 2.3 fails in 2.4" before it.
    cue_follows = bool(cues) and mentions[0][0].start() < cues[0].start() and mentions[-1][0].end() <= cues[-1].start()
    for match, build in mentions:
        before, after = clause[: match.start()][-120:], clause[match.end() :][:80]
        earlier = [cue for cue in cues if cue.start() < match.start()][-1:]
        later = [cue for cue in cues if cue.start() >= match.end()][:1]
        nearest = later + earlier if cue_follows else earlier + later
        works = nearest[0].lastgroup == "good" if nearest else default
        lead = re.sub(r"(?: (?:(?:py)?torch|version|nightly|the))* ?$", "", before, count=1)
        if (moved := _side_of_move(before, after)) is not None:
            yield Claim(build, moved, inferred=True)
        elif works is not None:
            outside = bool(_OTHER_SIDE[works].search(lead))
            yield Claim(build, works != outside, inferred=outside or lead.endswith("until"))
        elif re.search(r"\b(?:since|starting(?: \w+)?|as of)$", lead):
            yield Claim(build, False, inferred=True)


def _side_of_move(before: str, after: str) -> bool | None:
    """Whether this is the working side of "from A to B", "between A and B" or "downgrading to A"."""
    move = next(reversed(list(_MOVE.finditer(before))), None)
    downwards = move is not None and move["up"] is None
    name = r"(?: ?\(?(?:(?:py)?torch|version|nightly|the))* ?"
    if re.search(rf"\b(?:from|between){name}$", before) and re.match(rf" (?:to|and){name}[-=v]*(?:dev)?[12]", after):
        return not downwards
    if re.search(rf"\b(?:from|between) [^,;]{{0,40}}\d\S* (?:to|and){name}$", before):
        return downwards
    if move and re.search(rf"\bto{name}$", before) and not _CUES.search(before[move.end() :]):
        cured = not downwards and re.search(r"\b(?:fix|solve|resolve)", after)
        return downwards or bool(cured)
    if "regress" in before + after and (re.match(r" ?(?:->|→)", after) or re.search(r"(?:->|→) ?$", before)):
        return after.lstrip().startswith(("->", "→"))
    if move and re.search(rf"\bfrom{name}$", before):
        return not downwards
    return None


def _mentions(clause: str, *, dated: bool) -> Iterator[tuple[re.Match[str], BuildSpec]]:
    """The numbers that are torch's, not Python's, CUDA's or another package's."""
    ours, end = True, None
    for match in _MENTION.finditer(clause):
        if match[0].startswith(("torch", "pytorch", "pt")):
            ours = True
        elif end is None or not _JOINED.fullmatch(clause[end : match.start()]):
            ours = _follows_torch(clause[max(0, match.start() - 60) : match.start()])
        end = match.end()
        try:
            build = parse_build_spec(match["build"])
        except ValueError:
            continue
        if ours and (build.version or dated) and not re.match(r"1\.(1[5-9]|[2-9]\d)|2\.[4-9]\d", match["build"]):
            yield match, build


def _follows_torch(before: str) -> bool:
    if before.rstrip().endswith((",", "(", "|")):
        return True
    words = [word for word in re.findall(r"[a-z]\w*", before) if not _SKIPPED.fullmatch(word)]
    if (
        len(words) > 1
        and words[-1] in ("from", "to")
        and re.search(r"(?:upgrad|updat|downgrad|bump)\w* \w+ \w+ $", before)
    ):
        words.pop()  # "upgraded numpy to"
    return bool(_BEFORE_TORCH.fullmatch(words[-1] if words else ""))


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
