"""File names that an unlisted nightly may have, the likeliest first."""

import datetime as dt
from collections.abc import Sequence

from bisector.index.names import WheelName, numbers
from bisector.machine import Platform
from bisector.projects.torch.history import likely_bases

MOST_GUESSES = 8  # for one day
_NEARBY = dt.timedelta(days=45)
_MANYLINUX_MOVE = (dt.date(2024, 11, 1), dt.date(2025, 6, 30))  # variant by variant

_Shape = tuple[str | None, str, str, str]  # the local, Python, ABI and platform tags


def guess_names(
    date: dt.date, python: str, variant: str, platform: Platform, known: Sequence[WheelName], base: str | None = None
) -> list[str]:
    """`known` are nightlies that exist for this Python and variant; `base` is what the user said."""
    dated = sorted((name.date, name) for name in known if name.date and abs(name.date - date) <= _NEARBY)
    earlier = [name for day, name in dated if day < date][-1:]
    later = [name for day, name in dated if day > date][:1]
    neighbours = earlier + later
    bases = [name.base for name in neighbours]
    shapes: list[_Shape] = [(name.local, name.python, name.abi, name.platform) for name in neighbours]
    if not (earlier and later and bases[0] == bases[1]):
        # Versions only grow, so a neighbour's base bounds this day's.
        bases += [
            likely
            for likely in likely_bases(date)
            if all(numbers(name.base) <= numbers(likely) for name in earlier)
            and all(numbers(likely) <= numbers(name.base) for name in later)
        ]
    if not (earlier and later):
        shapes += _usual_shapes(date, python, variant, platform)
    # Where a day has two base versions, the higher one counts.
    ordered = dict.fromkeys([*filter(None, [base]), *sorted(bases, key=numbers, reverse=True)])
    return [
        f"torch-{version}.dev{date:%Y%m%d}{'+' + local if local else ''}-{'-'.join(tags)}.whl"
        for local, *tags in dict.fromkeys(shapes)
        for version in ordered
    ][:MOST_GUESSES]


def _usual_shapes(date: dt.date, python: str, variant: str, platform: Platform) -> list[_Shape]:
    tag = "cp" + python.replace(".", "")
    abi = tag + "m" if python == "3.7" else tag
    if platform.system == "darwin":
        oldest = "11_0" if platform.arch == "arm64" else "10_9"
        return [(None, tag, "none", f"macosx_{oldest}_{platform.arch}"), (None, tag, abi, "macosx_14_0_arm64")]
    families = ["manylinux_2_28"] * (date >= _MANYLINUX_MOVE[0]) + ["linux"] * (date <= _MANYLINUX_MOVE[1])
    untagged = platform.arch == "aarch64" and variant == "cpu" and date <= _MANYLINUX_MOVE[1]
    local_tags = [variant, None] if untagged else [variant]
    return [(local, tag, abi, f"{family}_{platform.arch}") for family in families for local in local_tags]
