"""What one nightly check came to, as data, text, Markdown and JUnit XML. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bisector.failure import fingerprint
from bisector.model.errors import MachineError, UsageError
from bisector.report.document import Bullets, Line, Paragraph, Section, Span, Table, line, link, mono
from bisector.report.junit import Case, junit_xml
from bisector.report.markdown import to_markdown
from bisector.report.terminal import TextWriter
from bisector.report.text import clean, clip, one_line
from bisector.repro import Metric
from bisector.service.issues import where
from bisector.service.posting import Delivery
from bisector.service.state import STYLES, Incident, OutcomeStyle, ReproState

_STEP_SUMMARY_LIMIT = 500_000
_NEVER_CHECKED = OutcomeStyle("not checked yet", "·", "unusable", "skipped")


@dataclass(frozen=True)
class ReproRow:
    key: str
    name: str
    state: ReproState
    issue: str | None = None  # of its latest incident
    was_run: bool = False
    is_new: bool = False  # a regression that no earlier check has told of
    metric: Metric | None = None
    not_current: str | None = None  # why its state does not speak for a current build

    @property
    def style(self) -> OutcomeStyle:
        return STYLES[self.state.outcome] if self.state.outcome else _NEVER_CHECKED

    @property
    def version(self) -> str | None:
        return self.state.checked.version if self.state.checked else None

    @property
    def incident(self) -> Incident | None:
        """The one that this outcome is about."""
        is_over = self.state.outcome in ("fixed", "unconfirmed") and self.state.incidents
        return self.state.incidents[-1] if is_over else self.state.open_incident

    @property
    def message(self) -> str:
        return " ".join(filter(None, (self.not_current, self.sentence)))

    @property
    def sentence(self) -> str:
        """About the outcome alone."""
        incident, detail = self.incident, self.state.detail
        if incident is None or self.state.outcome not in ("broken", "changed"):
            return detail
        api = ", by a removed API" if incident.api_error else ""
        return f"Broke {where(incident.broke)}{api}{'; now' if incident.changed_to else ''}: {detail}"


@dataclass(frozen=True)
class NightlyResult:
    title: str
    rows: Sequence[ReproRow]
    delivery: Delivery
    site: Path

    @property
    def errors(self) -> list[str]:
        return [*why_not_current(self.rows), *self.delivery.errors]

    @property
    def exit_code(self) -> int:
        outcomes = {row.state.outcome for row in self.rows}
        if any(row.is_new for row in self.rows):
            return 1
        if "invalid" in outcomes:
            return UsageError.exit_code
        return MachineError.exit_code if self.errors or outcomes & {"machine", "unclear"} else 0

    @property
    def headline(self) -> str:
        new = sum(row.is_new for row in self.rows)
        if new:
            return f"{new} newly broken. {count_outcomes(self.rows)}."
        if outdated := sum(row.not_current is not None for row in self.rows):
            return f"{outdated} not tested on a current nightly. Last seen: {count_outcomes(self.rows)}."
        start = "" if any(row.was_run for row in self.rows) else "No new nightly. "
        return f"{start}{count_outcomes(self.rows)}."

    def data(self) -> dict[str, object]:
        return {
            "schema": 1,
            "message": self.headline,
            "exit_code": self.exit_code,
            "repros": [_row_data(row) for row in self.rows],
            **asdict(self.delivery),
            "errors": self.errors,
            "site": str(self.site),
        }

    def text(self) -> str:
        sections = [*self._sections(), Section("", [Paragraph(line("Dashboard: ", Span(f"{self.site}/index.html")))])]
        drafts = [post for post in self.delivery.posts if post.text]
        would = [f"\nWould {post.action}: {post.url or post.title}\n\n{post.text}\n" for post in drafts]
        return TextWriter().write(sections) + clean("".join(would))

    def markdown(self) -> str:
        return to_markdown(self._sections(), _STEP_SUMMARY_LIMIT)

    def junit(self) -> str:
        return junit_xml({self.title: [_case(row) for row in self.rows]})

    def _sections(self) -> list[Section]:
        cells = [
            [line(mono(row.name)), line(row.style.words, " (new)" * row.is_new), line(mono(row.version or "-"))]
            for row in self.rows
        ]
        details = [
            line(mono(row.name), ": ", Span(clip(one_line(row.sentence), 600))) for row in self.rows if row.sentence
        ]
        posts = [line(f"{p.action}: ", link(p.url, p.url)) for p in self.delivery.posts if p.url and not p.text]
        remarks = [line(text) for text in (*self.errors, *self.delivery.notes)]
        table = [Table(("Repro", "State", "Nightly"), cells)]
        opening = Section("", [Paragraph(line(self.headline), strong=True), *table], weight=4)
        return [opening, *_listed("Details", details), *_listed("Posts", posts), *_listed("Trouble", remarks)]


def count_outcomes(rows: Sequence[ReproRow]) -> str:
    counts = Counter(row.style for row in rows)
    return ", ".join(f"{counts[style]} {style.words}" for style in (*STYLES.values(), _NEVER_CHECKED) if counts[style])


def why_not_current(rows: Sequence[ReproRow]) -> list[str]:
    return list(dict.fromkeys(row.not_current for row in rows if row.not_current))


def _listed(title: str, lines: Sequence[Line]) -> list[Section]:
    return [Section(title, [Bullets(lines)])] if lines else []


def _case(row: ReproRow) -> Case:
    failure = row.incident and (row.incident.changed_to or row.incident.failure)
    details = [f"{row.style.words} on {row.version}" if row.version else "", row.issue if failure else None]
    details.append(failure.traceback if failure else None)
    outcome = "error" if row.not_current and row.style.junit != "failure" else row.style.junit
    return Case(row.name, outcome, row.message, "\n".join(filter(None, details)))


def _row_data(row: ReproRow) -> dict[str, object]:
    incident, passed = row.incident, row.state.passed
    return {
        "name": row.name,
        "key": row.key,
        "state": row.state.outcome,
        "new": row.is_new,
        "ran": row.was_run,
        "version": row.version,
        "message": row.message,
        "last_good": passed[-1].version if passed else None,
        "regression": incident and _incident_data(incident),
        "issue": row.issue if incident else None,
    }


def _incident_data(incident: Incident) -> dict[str, object]:
    return {
        **incident.broke.model_dump(mode="json"),
        "failure": incident.failure.model_dump(include={"kind", "type", "message", "rank"}),
        "fingerprint": fingerprint(incident.failure),
        "api_error": incident.api_error,
        "fix": incident.fix and incident.fix.model_dump(mode="json"),
    }
