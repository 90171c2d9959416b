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
    writer: str | None = None  # a script that runs first, on another build, and saves what `script` loads
    typed: bool = False  # the script was typed at a prompt
    entries: list[DraftEntry] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # what the user must supply
    notes: list[str] = field(default_factory=list)

    @property
    def code(self) -> str:
        return (self.writer or "") + (self.script or "")

    def value(self, key: str) -> object:
        return next((entry.value for entry in self.entries if entry.key == key), None)

    def found(self, key: str, value: object, why: str = "") -> None:
        self.entries.append(DraftEntry(key, value, why))

    def guess(self, key: str, value: object, why: str) -> None:
        self.entries.append(DraftEntry(key, value, why, guessed=True))
