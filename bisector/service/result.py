"""What one nightly check came to, as data, text, Markdown and JUnit XML. Pure."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from bisector.model.errors import MachineError, UsageError
from bisector.report.document import Paragraph, Section, Span, line, link
from bisector.report.junit import Case, junit_xml
from bisector.report.markdown import to_markdown
from bisector.report.terminal import TextWriter
from bisector.report.text import clean
from bisector.service.posting import Delivery
from bisector.service.rows import ReproRow, count_outcomes, why_not_current
from bisector.service.state import STYLES
from bisector.service.status import Status, details, listed

_STEP_SUMMARY_LIMIT = 500_000


@dataclass(frozen=True)
class NightlyResult:
    title: str
    rows: Sequence[ReproRow]
    delivery: Delivery
    site: Path
    config_errors: Sequence[str] = ()

    @cached_property
    def status(self) -> Status:
        return Status(self.rows, self.config_errors)

    @property
    def errors(self) -> list[str]:
        return [*self.status.errors, *self.delivery.errors]

    @property
    def exit_code(self) -> int:
        heard = [row for row in self.rows if not row.mute]
        outcomes = {row.state.outcome for row in heard}
        if any(row.is_new for row in self.rows):
            return 1
        if "invalid" in outcomes or self.config_errors:
            return UsageError.exit_code
        has_trouble = why_not_current(heard) or self.delivery.errors or outcomes & {"machine", "unclear"}
        return MachineError.exit_code if has_trouble else 0

    @property
    def headline(self) -> str:
        if new := sum(row.is_new for row in self.rows):
            return f"{new} newly broken. In all: {count_outcomes(self.rows)}."
        is_quiet = not (any(row.was_run for row in self.rows) or why_not_current(self.rows))
        return "No new nightly. " * is_quiet + self.status.headline

    def data(self) -> dict[str, object]:
        return {
            "schema": 1,
            "message": self.headline,
            "exit_code": self.exit_code,
            **self.status.pin_data(),
            "repros": [{**row.data(), "new": row.is_new, "ran": row.was_run} for row in self.rows],
            **asdict(self.delivery),
            "errors": self.errors,
            "site": str(self.site),
        }

    def text(self, writer: TextWriter) -> str:
        sections = [*self._sections(), Section("", [Paragraph(line("Dashboard: ", Span(f"{self.site}/index.html")))])]
        drafts = [post for post in self.delivery.posts if post.text]
        would = [f"\nWould {post.action}: {post.url or post.title}\n\n{post.text}\n" for post in drafts]
        return writer.write(sections) + clean("".join(would))

    def markdown(self) -> str:
        return to_markdown(self._sections(), _STEP_SUMMARY_LIMIT)

    def junit(self) -> str:
        return junit_xml({self.title: [_case(row) for row in self.rows]})

    def _sections(self) -> list[Section]:
        delivery = self.delivery
        posts = [line(f"{p.action}: ", link(p.url, p.url)) for p in delivery.posts if p.url and not p.text]
        posts += [line(Span(f"told {text}")) for text in delivery.notified]
        return [
            self.status.opening(self.headline),
            *listed("Details", details(self.rows)),
            *listed("Posts", posts),
            *listed("Notes", [line(text) for text in delivery.notes]),
            *listed("Trouble", [line(text) for text in self.errors]),
        ]


def _case(row: ReproRow) -> Case:
    failure = row.incident and (row.incident.changed_to or row.incident.failure)
    said = [f"{row.words} on {row.version}" if row.version else "", row.issue if failure else None]
    said.append(failure.traceback if failure else None)
    outcome = STYLES["broken"].junit if row.is_broken else "error" if row.state.not_current else row.style.junit
    is_silenced = row.mute and outcome != "passed"
    return Case(row.name, "skipped" if is_silenced else outcome, row.message, "\n".join(filter(None, said)))
