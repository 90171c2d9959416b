"""A replay: its git repository on disk, and any night's wheel on demand."""

from datetime import date
from pathlib import Path

from bisector.replay import bug, changes, story
from bisector.replay.archive import Archive
from bisector.replay.plan import Plan, version_of
from bisector.replay.repository import write_repository
from bisector.replay.wheel import SourceWheel


class Replay:
    def __init__(self, source: SourceWheel, plan: Plan, repository: Path) -> None:
        """Write the history into the new folder `repository`. Wheels are made only when they are asked for."""
        self.source = source
        self.plan = plan
        self.repository = repository
        self.listing = {source.filename(version_of(day)): day for day in plan.published}  # oldest first
        base = bug.before_the_bug(source.python)
        self._backdated = {path: text for path, text in base.items() if text != source.python[path]}
        self._nights = {night.day: night for night in story.tell(plan, base)}
        self.hashes = write_repository(repository, base, list(self._nights.values()))

    def wheel(self, day: date) -> Archive:
        touched = {**self._backdated, **self._nights[day].files}
        python = {path: text for path, text in touched.items() if path.startswith("torch/") and path.endswith(".py")}
        return self.source.remake(version_of(day), self.hashes.nightly[day], python)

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
