"""What to tell a user whose builds cannot be had."""

import datetime as dt
import shlex
from collections.abc import Sequence

from packaging.version import Version

from bisector.index.names import numbers
from bisector.model.build import BuildSpec
from bisector.projects.torch.history import releases_around
from bisector.repro import Repro

ANOTHER_NIGHTLY_INDEX = "Give a mirror or a folder of wheels with --nightly-index."


def without_nightlies(repro: Repro) -> str:
    """Commands that work when the nightlies are out of reach."""
    dates = sorted(spec.date for spec in (repro.good, repro.bad) if spec and spec.date) or [dt.date.today()]
    older, newer = releases_around(dates[0], dates[-1])
    is_fix = bool(repro.good and repro.good.date and repro.bad.date and repro.good.date > repro.bad.date)
    good, bad = (newer, older) if is_fix else (older, newer)
    commands = [
        ("bisect run repros/parameter_state.yaml", "a real bug, over releases"),
        ("bisect replay ./replay", "an offline nightly history; it prints the command that bisects it"),
        (f"bisect run {shlex.quote(str(repro.path))} --good {good} --bad {bad}", "releases, if the bug reached one"),
    ]
    lines = "".join(f"\n  {command}    # {what}" for command, what in commands)
    return f"{ANOTHER_NIGHTLY_INDEX} These work without nightlies:{lines}"


def no_such_release(spec: BuildSpec, index: str, versions: Sequence[Version]) -> str:
    wanted = Version(str(spec.version))
    near = [each for each in versions if each < wanted][-1:] + [each for each in versions if each > wanted][:1]
    return f"There is no release {spec} on {index}. The nearest: {', '.join(map(str, near))}. See `bisect builds`."


def no_fitting_wheel(spec: BuildSpec, repro: Repro, pythons: set[str], unsuitable: Sequence[str]) -> str:
    asked = [f"Python {repro.python}"] * bool(repro.python) + [str(repro.variant)] * bool(repro.variant)
    text = f"torch {spec} has no wheel for {' and '.join(asked) or 'any Python that can be had'} on this platform."
    if pythons:
        text += f" It has wheels for Python {', '.join(sorted(pythons, key=numbers))}."
    if unsuitable:
        text += f" Passed over: {'; '.join(unsuitable[:3])}."
    if asked:
        return f"{text} Change or remove `python` and `variant` (--python, --variant)."
    return f"{text} Install one of those Pythons, give an --image that has it, or choose another build."
