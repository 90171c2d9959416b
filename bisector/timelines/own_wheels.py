"""A wheel file that the user names in place of a published build."""

from collections.abc import Iterable
from pathlib import Path

from bisector.index.names import WheelName, parse_name
from bisector.machine import Platform
from bisector.model.build import Build, Wheel
from bisector.model.errors import UsageError


def own_build(file: Path, package: str, pythons: Iterable[str], platform: Platform) -> Build:
    """For the first of these Pythons that it fits."""
    name, stat = _name(file, package), file.stat()
    python = next((each for each in pythons if name.fits(each, platform)), None)
    if python is None:
        raise UsageError(
            f"{file.name} is built for {name.python} on {name.platform}, which no run here can have. Check --python, "
            "or choose a runtime or an image that has that Python and platform."
        )
    wheel = Wheel(file.name, file.as_uri(), size=stat.st_size, stamp=f"{stat.st_size}-{stat.st_mtime_ns}")
    return Build(name.version, python, name.variant, name.date, wheel, package, is_own=True)


def _name(file: Path, package: str) -> WheelName:
    name = parse_name(file.name)
    if name is None or name.project != package:
        advice = f"For a wheel of {name.project}, pass --package {name.project}." if name else "Undo its renaming."
        raise UsageError(f"{file.name} is not named like a wheel of {package}. {advice}")
    return name
