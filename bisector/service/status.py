"""The state of a config's repros, for `bisect status` and the site: what is broken, and what is safe to pin. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bisector.report.document import Bullets, LabelledRows, Line, Paragraph, Section, Span, Table, line, mono
from bisector.report.text import clip, first_few, one_line
from bisector.service.issues import where
from bisector.service.pin import Pin, find_pins
from bisector.service.rows import ReproRow, count_outcomes, why_not_current


@dataclass(frozen=True)
class Status:
    rows: Sequence[ReproRow]
    config_errors: Sequence[str] = ()  # those that do not stop a check

    @cached_property
    def pins(self) -> dict[str, Pin | None]:
        return find_pins([row.state for row in self.rows])

    @property
    def headline(self) -> str:
        if outdated := sum(row.state.not_current is not None for row in self.rows):
            return f"{outdated} not tested on a current nightly. Last seen: {count_outcomes(self.rows)}."
        return f"{count_outcomes(self.rows)}."

    @property
    def errors(self) -> list[str]:
        return [*self.config_errors, *why_not_current(self.rows)]

    def why_no_pin(self, package: str) -> str:
        lacking = [row.name for row in self.rows if row.state.package == package and not row.state.passes]
        why = f" No pass is on record for {first_few(lacking, 3)}." if lacking else ""
        return f"No nightly of {package} has passed every repro.{why}"

    def pin_data(self) -> dict[str, object]:
        """`pin` and `pip` are torch's, or where no repro checks torch, the first package's."""
        main = next(iter(self.pins.values()), None)
        pins = {
            name: pin and {"version": pin.version, "date": str(pin.date), "pip": pin.installs}
            for name, pin in self.pins.items()
        }
        return {"pin": main and main.version, "pip": main and main.installs[0], "pins": pins}

    def data(self) -> dict[str, object]:
        repros = [row.data() for row in self.rows]
        return {"schema": 1, "message": self.headline, **self.pin_data(), "repros": repros, "errors": self.errors}

    def constraints(self) -> str | None:
        """For `pip install -c`. None unless each package has a pin: without its line, pip would take any build."""
        pins = list(filter(None, self.pins.values()))
        if len(pins) < len(self.pins):
            return None
        lines = (text for pin in pins for text in (*(f"# {each}" for each in pin.installs), pin.constraint))
        return "\n".join(["# The newest nightly that passed every repro.", *lines, ""])

    def _pin_rows(self) -> Iterator[tuple[str, Line]]:
        for package, pin in self.pins.items():
            if pin is None:
                yield "Safe to pin", line(self.why_no_pin(package))
            else:
                yield "Safe to pin", line(mono(pin.version), f" of {pin.date}")
                yield from (("Install it", line(mono(install))) for install in pin.installs)

    def opening(self, headline: str) -> Section:
        cells = [
            [line(mono(row.name)), line(row.words, " (new)" * row.is_new), line(mono(row.version or "-"))]
            for row in self.rows
        ]
        table = Table(("Repro", "State", "Nightly"), cells)
        return Section(
            "", [Paragraph(line(headline), strong=True), LabelledRows(list(self._pin_rows())), table], weight=4
        )

    def sections(self) -> list[Section]:
        broken = [Section(row.name, [LabelledRows(list(_break_rows(row)))]) for row in self.rows if row.is_broken]
        others = [row for row in self.rows if not row.is_broken]
        trouble = [line(text) for text in self.errors]
        return [self.opening(self.headline), *broken, *listed("Details", details(others)), *listed("Trouble", trouble)]


def details(rows: Sequence[ReproRow]) -> list[Line]:
    return [line(mono(row.name), ": ", Span(clip(one_line(row.sentence), 600))) for row in rows if row.sentence]


def listed(title: str, lines: Sequence[Line]) -> list[Section]:
    return [Section(title, [Bullets(lines)])] if lines else []


def _break_rows(row: ReproRow) -> Iterator[tuple[str, Line]]:
    incident = row.incident
    assert incident
    facts = {
        "Broke": f"{where(incident.broke)}, of {incident.broke.after.date}",
        "Failure": incident.failure.headline,
        "Cause": " ".join(filter(None, (incident.cause, incident.pr_url))),
        "Now": row.state.outcome != "broken" and row.state.detail,
        "Muted": row.mute and row.mute.reason,
        "Issue": row.issue,
        "Report": incident.broke.run and f"bisect report {incident.broke.run}",
    }
    return ((name, line(Span(clip(one_line(text), 600)))) for name, text in facts.items() if text)
