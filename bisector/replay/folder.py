"""A replay on disk: its git repository, its wheels, and the answer that a bisection should reach."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from datetime import date
from pathlib import Path

from bisector.model.errors import MachineError, UsageError
from bisector.model.events import Listener, Note, ignore
from bisector.model.units import format_size
from bisector.replay import changes
from bisector.replay.download import USUAL_SIZE, download_wheel
from bisector.replay.plan import ReplayPlan, nights_of, version_of
from bisector.replay.repository import require_git, write_repository
from bisector.replay.wheel import Archive, SourceWheel


class Replay:
    def __init__(self, source: SourceWheel, plan: ReplayPlan, repository: Path) -> None:
        """Write the history into the new folder `repository`. Wheels are made only when they are asked for."""
        self.source = source
        self.plan = plan
        self.repository = repository
        self.listing = {source.filename(version_of(day)): day for day in plan.published}  # oldest first
        base = changes.before_the_bug(source.python)
        self._backdated = {path: text for path, text in base.items() if text != source.python[path]}
        self._nights = {night.day: night for night in nights_of(plan, base)}
        self.hashes = write_repository(repository, base, list(self._nights.values()))

    def wheel(self, day: date) -> Archive:
        return self.source.remake(version_of(day), self.hashes.nightly[day], self.files(day))

    def files(self, day: date) -> Mapping[str, str | None]:
        """Those in which that night's wheel differs from the real one."""
        touched = {**self._backdated, **self._nights[day].files}
        return {path: text for path, text in touched.items() if path.startswith("torch/") and path.endswith(".py")}

    def planted(self) -> dict[str, object]:
        """The answer that a bisection should reach, as JSON."""
        plan = self.plan
        culprit = next(commit for commit in self._nights[plan.first_bad].commits if commit.change is changes.CULPRIT)
        return {
            "note": "A replay made by `bisect replay`, not PyTorch's history.",
            "source": self.source.path.name,
            "first": str(plan.days[0]),
            "last": str(plan.days[-1]),
            "day": str(plan.first_bad),
            "version": version_of(plan.first_bad),
            "commit": self.hashes.landed[culprit.change],
            "pr": culprit.pr,
            "title": culprit.change.title,
            "files": list(culprit.files),
            "missing": plan.missing and str(plan.missing),
            "broken": plan.broken and str(plan.broken),
        }


INDEX = "index"
REPOSITORY = "pytorch"
ANSWER = "replay.json"  # written last, so it also says that the replay is complete
_MARKER = ".bisect-replay"  # written first, so that an interrupted replay can be made again


def write_replay(
    folder: Path, plan: ReplayPlan, wheel: Path | None, release_index: str | None = None, listen: Listener = ignore
) -> None:
    """Without `wheel`, one is downloaded from `release_index`. An earlier replay in `folder` is replaced."""
    require_git()
    _refuse_foreign(folder, wheel)
    source = SourceWheel.read(wheel) if wheel else None
    _claim(folder, plan, wheel.stat().st_size if wheel else USUAL_SIZE)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as downloads:
        if source is None:
            source = SourceWheel.read(download_wheel(release_index, Path(downloads), listen))
            _claim(folder, plan, source.path.stat().st_size)
        _write(folder, plan, source, listen)


def _refuse_foreign(folder: Path, wheel: Path | None) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a new or empty folder for the replay.")
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise UsageError(f"{folder} holds files that are not a replay's. Name a new or empty folder.")
    if wheel and any(wheel.resolve().is_relative_to((folder / name).resolve()) for name in (INDEX, REPOSITORY)):
        raise UsageError(f"{wheel} lies in the replay that would be replaced. Move it out, or name another folder.")


def _claim(folder: Path, plan: ReplayPlan, wheel_size: int) -> None:
    needed = wheel_size * (len(plan.published) + 1)  # one more for the repository
    replaced = sum(path.stat().st_size for path in (folder / INDEX).glob("*"))
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(nearest).free + replaced
    if free < needed:
        raise MachineError(
            f"A replay of {len(plan.days)} nights needs {format_size(needed)}, and the disk of {folder} has "
            f"{format_size(free)} free. Free some space, name a folder on another disk, or ask for fewer --nights."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()


def _write(folder: Path, plan: ReplayPlan, source: SourceWheel, listen: Listener) -> None:
    (folder / ANSWER).unlink(missing_ok=True)
    for name in (INDEX, REPOSITORY):
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    listen(Note(f"Writing the git history, from {source.path.name}."))
    replay = Replay(source, plan, folder / REPOSITORY)
    (folder / INDEX).mkdir()
    for number, (filename, day) in enumerate(replay.listing.items(), start=1):
        listen(Note(f"Writing wheel {number} of {len(replay.listing)}: {day}"))
        replay.wheel(day).write(folder / INDEX / filename)
    (folder / ANSWER).write_text(json.dumps(replay.planted(), indent=2) + "\n")
