"""A run that hit its time limit: who waited where."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from bisector.failure.crashes import stack_frames
from bisector.failure.lines import plain
from bisector.failure.places import is_own
from bisector.model.failure import Failure, Frame

_TITLE = re.compile(r"^--- (.+) ---$", re.MULTILINE)
_PASS_THROUGH = {"wrapper", "inner", "wrapped", "decorate_context", "_wrapped_call_impl", "_call_impl"}
_MOST_NAMED = 8


def hang_failure(seconds: float, stacks: Mapping[str, str]) -> Failure:
    ordered = sorted(stacks, key=lambda name: (not name.startswith("rank"), len(name), name))
    dumps = {name: plain(stacks[name]).strip() for name in ordered}
    traceback = "\n\n".join(f"--- {name} ---\n{dump}" for name, dump in dumps.items())
    waiting = waiting_stacks(traceback)
    places: dict[str, list[str]] = {}
    for name, frames in waiting.items():
        places.setdefault(_place(frames), []).append(name)
    where = [f"{', '.join(names)} {place}" for place, names in places.items()][:_MOST_NAMED]
    return Failure(
        kind="hang",
        type="timeout",
        message=f"no exit within {seconds:g} s" + (f": {'; '.join(where)}" if where else ""),
        frames=next(iter(waiting.values()), ()),
        traceback=traceback,
    )


def waiting_stacks(traceback: str) -> dict[str, tuple[Frame, ...]]:
    """The stacks in a hang's traceback, less those of the launcher and of workers where there are ranks."""
    parts = _TITLE.split(traceback)
    stacks = {name: stack_frames(dump.splitlines()) for name, dump in zip(parts[1::2], parts[2::2], strict=True)}
    stacks = {name: frames for name, frames in stacks.items() if frames}
    ranks = {name: frames for name, frames in stacks.items() if name.startswith("rank")}
    return ranks or {name: frames for name, frames in stacks.items() if any(map(is_own, frames))} or stacks


def _place(frames: tuple[Frame, ...]) -> str:
    index = max((index for index, frame in enumerate(frames) if is_own(frame)), default=len(frames) - 1)
    called = next((frame.function for frame in frames[index + 1 :] if frame.function not in _PASS_THROUGH), None)
    place = f"at {PurePath(frames[index].file).name}:{frames[index].line}"
    return f"in {called} {place}" if called else place
