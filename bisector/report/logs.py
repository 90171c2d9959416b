"""Read the logs that a page embeds, within a fixed budget."""

import os
from dataclasses import dataclass
from pathlib import Path

from bisector.model.result import ProbeRow, Result
from bisector.report.text import cut_middle, natural_order

_LOG_BYTES = 48_000
_PAGE_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class RunLogs:
    anchor: str
    title: str
    row: ProbeRow
    texts: dict[str, str]


def embedded_logs(result: Result, folder: Path | None) -> list[RunLogs]:
    """The logs of every run, in order. The boundary's builds have the first claim on the budget."""
    if folder is None:
        return []
    runs = [
        RunLogs(f"{kind.lower()}-{number}", f"{kind} {number}", row, {})
        for kind, rows in (("Probe", result.probes), ("Experiment", result.experiments))
        for number, row in enumerate(rows, 1)
        if row.logs
    ]
    ends = {end.version for end in (result.before, result.after) if end}
    left = _PAGE_CHARACTERS
    for run in sorted(runs, key=lambda run: run.row.version not in ends):
        for name in sorted(run.row.logs, key=natural_order):
            path = run.row.logs[name]
            run.texts[name] = _read(folder, path) if left > 0 else f"[Left out to keep this page small. See {path}]"
            left -= len(run.texts[name])
    return runs


def _read(folder: Path, name: str) -> str:
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            return f"[{name} is outside the report's folder]"
        with path.open("rb") as file:
            data = file.read(2 * _LOG_BYTES)
            size = file.seek(0, os.SEEK_END)
            if size == len(data):
                return cut_middle(data.decode(errors="replace"), _LOG_BYTES) or "[empty]"
            file.seek(size - _LOG_BYTES * 2 // 3)
            gap = f"\n[... {size - _LOG_BYTES:,} bytes left out. See {name} ...]\n"
            return data[: _LOG_BYTES // 3].decode(errors="replace") + gap + file.read().decode(errors="replace")
    except (OSError, ValueError):
        return f"[{name} cannot be read]"
