"""What the prose says of each torch version that it names: works, or fails."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from bisector.model.build import BuildSpec
from bisector.repro import parse_build_spec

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
