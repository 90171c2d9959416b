"""A trial as a row of the report, with its logs written beside it."""

import re
from pathlib import Path

from bisector.judge.judge import Judge
from bisector.model.result import ProbeRow
from bisector.runner.runner import Trial


def write_logs(trial: Trial, folder: Path) -> dict[str, str]:
    """Returns each log's path below `folder`."""
    name = re.sub(r"[^\w.+-]+", "_", trial.subject.label)[:100]
    paths = {log: f"logs/{trial.id}-{name}/{log}.log" for log in trial.observation.logs}
    for log, path in paths.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(trial.observation.logs[log], encoding="utf-8", errors="replace")
    return paths


def probe_row(trial: Trial, judge: Judge, logs: dict[str, str]) -> ProbeRow:
    observation = trial.observation
    return ProbeRow(
        version=trial.subject.label,
        verdict=judge.verdict(trial),
        seconds=round(observation.seconds, 2),
        cached=trial.cached,
        detail=judge.criterion.detail(observation),
        metric=judge.criterion.value(observation),
        host=observation.host or None,
        logs=logs,
    )
