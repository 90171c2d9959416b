"""What is known so far. Each step writes here at once, so a budget that runs out loses nothing."""

from dataclasses import dataclass, field

from bisector.model.result import CauseKind, DependencyChange


@dataclass(frozen=True)
class Explanation:
    kind: CauseKind
    summary: str
    files: dict[str, tuple[bytes | None, bytes | None]] = field(default_factory=dict)  # content before and after
    dependency: DependencyChange | None = None


@dataclass
class Casebook:
    explanation: Explanation = field(default_factory=lambda: Explanation("unknown", "No experiment was finished."))
    remarks: list[str] = field(default_factory=list)  # sentences that hold whatever the explanation turns out to be
    culprit: str | None = None
    partners: list[str] = field(default_factory=list)  # earlier commits that the culprit needs
    cornered: list[str] = field(default_factory=list)  # the commits among which the Python flips, short of proof
    binaries_matter: bool = False  # or may, since no experiment could rule them out
