"""A draft, and how sure each part of it is."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DraftEntry:
    """One key of the repro file. The key is always ours; only the value comes from the report."""

    key: str
    value: object
    why: str = ""
    guessed: bool = False


@dataclass
class Draft:
    script: str | None = None
    entries: list[DraftEntry] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # what the user must supply
    notes: list[str] = field(default_factory=list)

    def found(self, key: str, value: object, why: str = "") -> None:
        self.entries.append(DraftEntry(key, value, why))

    def guess(self, key: str, value: object, why: str) -> None:
        self.entries.append(DraftEntry(key, value, why, guessed=True))
