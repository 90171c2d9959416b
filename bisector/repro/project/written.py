"""The repro.yaml that means the same as a command line."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from bisector.model.digest import digest
from bisector.model.settings import Settings


def as_yaml(keys: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(keys), sort_keys=False, width=math.inf, allow_unicode=True)


def remember(settings: Settings, folder: Path, text: str) -> None:
    with suppress(OSError):  # the search itself says what is wrong with the home
        _place(settings, folder).parent.mkdir(parents=True, exist_ok=True)
        _place(settings, folder).write_text(text, encoding="utf-8")


def remembered(settings: Settings, folder: Path) -> str | None:
    """That of the last command that was run in this folder."""
    place = _place(settings, folder)
    return place.read_text(encoding="utf-8") if place.exists() else None


def _place(settings: Settings, folder: Path) -> Path:
    return settings.state_dir / "projects" / f"{digest(folder)}.yaml"
