"""One repro's state as it is shown, whatever shows it. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisector.failure import fingerprint
from bisector.repro import Metric, Mute
from bisector.service.issues import where
from bisector.service.state import STYLES, Incident, OutcomeStyle, ReproState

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
    mute: Mute | None = None  # that holds today

    @property
    def is_broken(self) -> bool:
        """A night that gives no verdict does not end a regression."""
        incident = self.state.open_incident
        return incident is not None and incident.is_broken

    @property
    def style(self) -> OutcomeStyle:
        style = STYLES[self.state.outcome] if self.state.outcome else _NEVER_CHECKED
        return STYLES["broken"] if self.is_broken and style.verdict != "fail" else style

    @property
    def words(self) -> str:
        latest = STYLES.get(self.state.outcome or "", self.style)
        remarks = [
            f"now: {latest.words}" * (latest != self.style),
            f"muted until {self.mute.until}" if self.mute else "",
        ]
        return self.style.words + (f" ({said})" if (said := "; ".join(filter(None, remarks))) else "")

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
        return " ".join(filter(None, (self.state.not_current, self.sentence)))

    @property
    def trouble(self) -> str:
        """Why it was not tested, if it was not."""
        return " ".join(filter(None, (self.state.not_current, self.state.detail * self.state.has_no_verdict)))

    @property
    def sentence(self) -> str:
        """About the outcome alone."""
        incident, detail = self.incident, self.state.detail
        if incident is None or not self.is_broken:
            return detail
        api = ", by a removed API" if incident.api_error else ""
        cause = f", from {incident.cause}" if incident.cause else ""
        now = "" if self.state.outcome == "broken" and not incident.changed_to else "; now"
        return f"Broke {where(incident.broke)}{cause}{api}{now}: {detail}"

    def data(self) -> dict[str, object]:
        incident, passed = self.incident, self.state.passed
        return {
            "name": self.name,
            "key": self.key,
            "state": self.state.outcome,
            "broken": self.is_broken,
            "version": self.version,
            "message": self.message,
            "last_good": passed[-1].version if passed else None,
            "regression": incident and _incident_data(incident),
            "issue": self.issue if incident else None,
            "muted": self.mute and {"until": str(self.mute.until), "reason": self.mute.reason},
        }

    def with_state(self, **changes: object) -> "ReproRow":
        return replace(self, state=self.state.model_copy(update=changes))


def count_outcomes(rows: Sequence[ReproRow]) -> str:
    counts = Counter(row.style for row in rows)
    said = [f"{counts[style]} {style.words}" for style in (*STYLES.values(), _NEVER_CHECKED) if counts[style]]
    muted = sum(row.mute is not None for row in rows)
    return ", ".join(said) + (f"; {muted} muted" if muted else "")


def why_not_current(rows: Sequence[ReproRow]) -> list[str]:
    return list(dict.fromkeys(row.state.not_current for row in rows if row.state.not_current))


def _incident_data(incident: Incident) -> dict[str, object]:
    return {
        **incident.broke.model_dump(mode="json"),
        **incident.model_dump(include={"api_error", "cause", "culprit", "pr", "pr_url"}),
        "failure": incident.failure.model_dump(include={"kind", "type", "message", "rank"}),
        "fingerprint": fingerprint(incident.failure),
        "fix": incident.fix and incident.fix.model_dump(mode="json"),
    }
