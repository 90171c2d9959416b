"""What a report says of torch's versions, in prose, tables and transcripts: which work, and which fail."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from packaging.version import Version

from bisector.draft.report import Block
from bisector.failure import diagnose_log
from bisector.model.build import BuildSpec
from bisector.repro import parse_build_spec

_MENTION = re.compile(
    r"(?<![\w./])(?:(?:py)?torch[-=]{0,2}|pt)?v?"
    r"(?P<build>[12]\.\d\d?(?:\.\d\d?)?(?:\.?dev20\d{6})?|(?:dev)?20[12]\d(?P<dash>[-/]?)[01]\d(?P=dash)[0-3]\d)"
    r"(?:\.[x*](?!\w))?(?P<early> ?rc\d?\b| nightl(?:y|ies)\b)?(?:\+[a-z][\w.]{0,30}\w)?"
    r"(?![\w/%]|\.\w| ?(?:x|ms|s|sec|seconds|us|times|[kmg]i?b|ghz|it/s)\b)"
)
_NOT = r"(?:\bnot|n't|\bno longer|\bnever|\bcannot|\bstop(?:ped|s)?|\bfail(?:s|ed)? to|\bunable to)"
_TROUBLE = (
    r"(?:fail|break|broke|crash|error|bug\b|issue|problem|regress|segfault|segmentation|hang|rais|throw|wrong|incorrect"
    r"|occur|happen|repro|affect|present|appear|observ|encounter|slow|leak|bad\b|exception|nan\b|oom\b|deadlock|stuck"
    r"|unexpected|unsupported|incompatible|worse|actual (?:output|result|behavio))"
)
_SUCCESS = (
    r"(?:(?<!'m )(?<!am )work(?!a|er|fl|sp|lo)|(?<!ward )pass(?:es|ed|ing)?\b(?! an? )"
    r"|fine\b|good\b|ok(?:ay)?\b|succe|correct|as expected|fixed"
    r"|(?:is|was|the) right\b|supported|allowed|baseline|faster|expected(?=\)| (?:output|result|behavio|value)))"
)
_FILLER = r"(?: (?!work|pass|and\b)[\w']{1,12}){0,3}?"
_CUES = re.compile(
    rf"(?P<denied>{_NOT}(?: \w{{1,12}}){{0,2}}? (?:{_SUCCESS}|run|load|support|compil|compatible|possible))"
    rf"|(?P<good>(?:{_NOT}|\bno|\bwithout){_FILLER} (?:{_TROUBLE}|exist|see|show|there|trigger|the case)\w*"
    rf"(?: \w{{1,4}} {_TROUBLE}\w*)?|\bunaffected|\babsent|\bcomplete[sd]\b"
    rf"|\b(?:runs|ran)(?=\W?$| (?:in|on|with|under)\b)"
    rf"|\b{_SUCCESS}|\b(?:goes|went) away|\bdisappear|\b(?:re)?solve[sd]|\bfix(?:es| it| this| the)\b|[✅✔✓])"
    rf"|(?P<bad>\b{_TROUBLE}|\b\w{{1,30}}error\b|\b(?:introduced|new in|die[sd]|(?:see|get)\w* (?:it|this))\b|[❌✗✘])"
)
_SENTENCES = re.compile(r"[.!?] ")
_CLAUSES = re.compile(r";|\b(?:but|while|whereas|however|although|though|yet|unlike|instead of)\b")
_BEFORE_TORCH = re.compile(
    r"(?:py)?torch|pt|in|on|with|to|from|since|and|or|than|until|till|before|after|at|of|for|as|is|was|using|use|under"
    r"|between|vs|versus|both|also|even|including|through|starting|stable|latest|current|the|a|nightly|nightlies"
    r"|good|bad|ok|(?:work|fail|pass|broke)\w*|first|last|previous|old|older|new|newer|this|that|only|not|tried|tested|used"
    r"|outputs?|results?|behaviou?r|running|against|install|installed|installing|"
)
_SKIPPED = re.compile(r"versions?|releases?|builds?|v")
_JOINED = re.compile(r"[ ,/]*(?:and|or|to|->|→)? *")
_MOVE = re.compile(r"\b(?:(?P<up>upgrad|updat|bump|migrat|mov(?=e|ing)|switch)|downgrad|revert|roll(?:ed|ing)? ?back)")
_DOWN = re.compile(r"downgrad|revert|roll(?:ed|ing)? ?back|\bback to|\bpin")
# A file that was saved on one version says nothing against that version.
_WRITTEN = re.compile(r"\b(?:save[ds]?|trained|created|exported|pickled|serialized|written)\b(?!.*load).{0,30}$")
_CONTRARY = re.compile(
    r"\bnot (?:(?:in|on|with|for)\b|(?:(?:py)?torch )?v?[12]\.)|n't any ?more|(?:n't|\b(?:does|did|is|can) ?not)\W*$"
)
# All that may stand between a verdict and its version, if the verdict is to count as said.
_PLAIN_GAP = re.compile(
    r"\w{0,6}(?:[ :,(=-]+(?:in|on|with|under|using|for|from|till|since|is|was|are|and|or|it|this|the|fine|well"
    r"|perfectly|correctly|still|now|both|also|(?:py)?torch|versions?|release|nightly|stable|inputs?|as|#))*"
    r"[ :,()<=>-]*"
)
# Cues that a report uses of any version, such as the one that it was tried on.
_WEAK = re.compile(r"repro|issue|problem|bug|present|appear|observ|affect|correct|expected|baseline|faster|allowed")
_HEDGE = re.compile(
    r"\b(?:if|whether|should|would|will|might|may|maybe|probably|seems?|think|believe|sure|please|only)\b|\?"
)
_CALLED_TORCH = re.compile(r"(?:torch|version)s?(?: is)?\W*(?:[\d.]+ (?:and|vs\.?|or|to) )?$")
_FIXED = re.compile(r"\bfix|\b(?:re)?solve|no longer|any ?more|(?:goes|went) away")
_SURELY_TORCH = re.compile(r"(?:py)?torch|pt|.*(?:dev20|\+(?:cpu|cu\d|rocm|xpu))")
_PRINTED_VERSION = re.compile(
    r"\W{0,8}(?:(?:(?:py)?torch\S{0,14}(?: version)?|version)\W{1,40}|.{0,60}\b(?:pip3?|uv) .{0,60}\btorch==)?"
    r"(?=[12]\.\d\d?\.\d)"
)
_NEWER_THAN = re.compile(r"(?:(?:torch|versions?) ?>|(?:newer|later) than(?: (?:py)?torch)?) ?$")
_VERSION_COLUMN = re.compile(r"(?:py)?torch(?: version)?(?: ?\t|  )\s*[a-z]")
_NUMBERS_AND_STOPS = re.compile(r"\d+\.\d[\d.]*|[.!?;]")
_MOST = 20  # clauses in a line, and versions in a clause
# The version that a verdict is measured against has the other verdict.
_OTHER_SIDE = {
    False: re.compile(
        r"(?:(?<!older )(?<!earlier )\bthan(?: in| on| with)?|after|above|(?<![-=])>"
        r"|regress\w* from|compared \w+|\bvs|(?:avoid|around).* (?:use|pin\w*(?: torch)? to))$"
    ),
    True: re.compile(r"(?:(?:earlier|older|lower|faster) than|before|prior to|below|<)$"),
}


@dataclass(frozen=True)
class Claim:
    build: BuildSpec
    works: bool | None  # None where the version is only named
    inferred: bool = False  # it follows from the words, such as "fails after 2.3", but is not said
    fixed: bool = False  # it works, where an earlier one did not
    bare: bool = False  # written as a plain number, such as 1.5
    early: bool = False  # it is about the nightlies or candidates that led to this release
    series: bool = False  # written with no patch number, so it may mean any release of that series
    still: bool = False  # it fails, as the ones before it did


def find_claims(prose: Iterable[str]) -> Iterator[Claim]:
    heading: bool | None = None  # what a line such as "Works with:" says of the list below it
    for text in _tables_as_sentences(map(_plain, prose)):
        if not text or re.match(r"\[(pip3?|conda)\]|pytorch version: [\w.+]+$", text):
            continue
        if _MENTION.search(text):
            is_item = len(_MENTION.sub("", text).split()) <= 4 and not text.endswith(":")
            heading = heading if is_item else None
            yield from _in_line(text, heading)
        else:
            cues = list(_CUES.finditer(text)) if text.endswith(":") or text.startswith("#") else []
            heading = cues[-1].lastgroup == "good" if cues and not _WEAK.match(cues[-1][0]) else None


def named_in(line: str) -> list[BuildSpec]:
    return [build for _, build in islice(_mentions(_plain(line), dated=False), _MOST)]


def transcript_claims(blocks: Sequence[Block]) -> list[Claim]:
    """An output belongs to the one version that it prints, or that the line before it names."""
    outputs: list[tuple[BuildSpec, bool]] = []
    claims: list[Claim] = []
    lead_in: list[BuildSpec] = []
    for block in blocks[:200]:
        if not block.fenced:
            lead_in = named_in(next((line for line in reversed(block.lines) if line.strip()), ""))
            continue
        printed = [build for line in block.lines[:500] for build in _printed_version(line)]
        claims += [Claim(build, None) for build in printed]
        if len({str(build) for build in printed or lead_in}) == 1 and not any("Is debug" in x for x in block.lines):
            outputs.append(((printed or lead_in)[0], bool(diagnose_log(block.lines).failures)))
    failing = {str(build) for build, failed in outputs if failed}
    return claims + [Claim(build, str(build) not in failing, inferred=True) for build, _ in outputs if failing]


def aligned_table_rows(blocks: Sequence[Block]) -> Iterator[str]:
    """A sentence for each row of a table without bars, whose first column is headed as torch's version."""
    for block in blocks:
        inside = False
        for line in block.lines[:500]:
            text = _plain(line)
            if inside and (version := _MENTION.match(text)):
                yield f"torch {version[0]} {_NUMBERS_AND_STOPS.sub('', text[version.end() :])}"
            elif text.strip("-=+ \t") or not text:
                inside = bool(_VERSION_COLUMN.match(text))


def _printed_version(line: str) -> Iterator[BuildSpec]:
    text = _plain(line)
    if lead := _PRINTED_VERSION.match(text):
        for match, build in islice(_mentions(text[lead.end() :], dated=False), 1):
            if match.start() == 0 and ("torch" in lead[0] or _SURELY_TORCH.match(match[0]) or match[0] == text):
                yield build


def _plain(line: str) -> str:
    return re.sub(r"https?://\S+|[`\"*]|(?<!\w)'|'(?!\w)", "", line[:2000].lower().replace("\u2019", "'")).strip()


def _tables_as_sentences(lines: Iterable[str]) -> Iterator[str]:
    """A sentence for each version in a table, so that no other cell's number is taken for one."""
    for _, group in groupby(lines, key=lambda line: "|" in line):
        texts = list(group)
        if len(texts) < 3 or not re.fullmatch(r"[-:| ]+", texts[1]):
            yield from texts
            continue
        rows = [[cell.strip() for cell in text.strip("|").split("|")] for text in [texts[0], *texts[2:]]]
        if sum(bool(named_in(cell)) for cell in rows[0]) > 1:
            rows = [["torch"], *map(list, zip(*rows, strict=False))]
        titled = [
            at
            for at, cell in enumerate(rows[0])
            if re.fullmatch(r"(?:(?:py)?torch)? ?(?:version|build|release)?", cell)
        ]
        column = next((at for at in titled if rows[0][at]), 0)
        lead = "torch" if column in titled else rows[0][0]
        for row in (row for row in rows[1:] if column < len(row)):
            words = [_NUMBERS_AND_STOPS.sub("", cell) for at, cell in enumerate(row) if at != column]
            yield " ".join(["" if re.search(r"torch|^pt", row[column]) else lead, row[column], *words])


def _in_line(text: str, heading: bool | None) -> Iterator[Claim]:
    dated = "nightl" in text or "dev20" in text
    last: bool | None = None
    for sentence in _SENTENCES.split(text)[:_MOST]:
        clauses = [(clause, list(_CUES.finditer(clause))) for clause in islice(_clauses(sentence), _MOST)]
        # In "with 2.4 this works, but that fails", a verdict with no version casts doubt on its opposite.
        loose = {cue.lastgroup == "good" for clause, cues in clauses if not _MENTION.search(clause) for cue in cues}
        for clause, cues in clauses:
            # "but not in 2.3" and "with 2.4 it doesn't" turn round what was said last.
            default = not last if last is not None and _CONTRARY.search(clause) else heading
            fixes = bool(_FIXED.search(clause)) and not _DOWN.search(text)
            for claim in _in_clause(clause, cues, default, dated=dated):
                doubted = claim.inferred or claim.early or (not claim.works) in loose
                yield replace(claim, inferred=doubted, fixed=bool(claim.works) and fixes)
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
        early = build.is_release and bool(match["early"] or re.search(r"nightly (?:\w+ )?$", before))
        bare = bool(re.fullmatch(r"\d\.\d+", match[0])) and not _CALLED_TORCH.search(before)
        series = match["build"].count(".") == 1
        still = works is False and bool(re.search(r"\bstill\b", clause))
        claim = Claim(build, None, inferred=True, bare=bare, early=early, series=series, still=still)
        if (moved := _side_of_move(before, after)) is not None:
            yield replace(claim, works=moved)
        elif _WRITTEN.search(lead) and "load" in clause and len(mentions) > 1:
            yield replace(claim, works=True)
        elif works and build.is_release and _NEWER_THAN.search(before):
            yield replace(claim, works=False)
            yield replace(claim, build=_series_after(build), works=True)
        elif works is not None:
            outside = bool(_OTHER_SIDE[works].search(lead))
            weak = bool(nearest) and bool(_WEAK.match(nearest[0][0]))
            hedged = lead.endswith("until") or bool(_HEDGE.search(clause)) or _is_torn(earlier + later, len(mentions))
            apart = not nearest or not _is_beside(nearest[0], match)
            yield replace(claim, works=works != outside, inferred=outside or weak or hedged or apart)
        elif re.search(r"\b(?:since|starting(?: \w+)?|as of)$", lead):
            yield replace(claim, works=False)
        elif _SURELY_TORCH.match(match[0]) or match["build"].count(".") > 1 or _CALLED_TORCH.search(before):
            yield claim


def _series_after(release: BuildSpec) -> BuildSpec:
    major, minor = Version(release.version or "0").release[:2]
    return BuildSpec(version="2.0.0" if (major, minor) == (1, 13) else f"{major}.{minor + 1}.0")


def _is_beside(cue: re.Match[str], mention: re.Match[str]) -> bool:
    gap = cue.string[min(cue.end(), mention.end()) : max(cue.start(), mention.start())]
    return len(gap) < 80 and bool(_PLAIN_GAP.fullmatch(_MENTION.sub("#", gap)))


def _is_torn(cues: list[re.Match[str]], versions: int) -> bool:
    """One version between a word for each verdict."""
    return versions == 1 and len({cue.lastgroup == "good" for cue in cues}) > 1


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
        before = clause[max(0, match.start() - 60) : match.start()]
        if _SURELY_TORCH.match(match[0]) and not re.search(r"torch\w+\W*$", before):
            ours = True
        elif end is None or not _JOINED.fullmatch(clause[end : match.start()]):
            ours = _follows_torch(before) and not (match[0].count(".") == 1 and _is_a_value(before))
        end = match.end()
        try:
            build = parse_build_spec(match["build"])
        except ValueError:
            continue
        if ours and (build.version or dated) and not re.match(r"1\.(1[5-9]|[2-9]\d)|2\.[4-9]\d", match["build"]):
            yield match, build


def _is_a_value(before: str) -> bool:
    """As in "a scale of 2.0" and "the result is 1.5"."""
    return bool(re.search(r"(?<!\bas )\b(?:of|is|was|expected|got) $", before)) and not re.search(
        r"(?:torch|version|release|nightly)s? \w+ $", before
    )


def _follows_torch(before: str) -> bool:
    if before.rstrip().endswith((",", "|")):
        return True
    words = [word for word in re.findall(r"[a-z]\w*", before) if not _SKIPPED.fullmatch(word)]
    if (
        len(words) > 1
        and words[-1] in ("from", "to")
        and re.search(r"(?:upgrad|updat|downgrad|bump)\w* \w+ \w+ $", before)
    ):
        words.pop()  # "upgraded numpy to"
    return bool(_BEFORE_TORCH.fullmatch(words[-1] if words else ""))
