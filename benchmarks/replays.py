"""Replays in which the cause is harder to guess than in the ordinary one."""

import re
from collections.abc import Mapping
from datetime import date

from bisector.replay import changes
from bisector.replay.folder import Replay

_RETURNS_A_NAME = re.compile(r"^( +return )(\w+)$", re.MULTILINE)
_BUSY_FOLDERS = ("torch/distributed/", "torch/nn/")
_BINARY = "torch/lib/libreplay.so"
_ASKS_THE_BINARY = (
    f"state = torch._utils._get_obj_state(self) if __import__('os').path.getsize(torch.__path__[0] + '/../{_BINARY}')"
    " else None"
)


class BusyReplay(Replay):
    """As between real nightlies, many functions that the repro calls differ between the ends, to no effect."""

    def files(self, day: date) -> Mapping[str, str | None]:
        files = dict(super().files(day))
        for path, text in {**self.source.python, **files}.items():
            landed = self.plan.days[1 + sum(path.encode()) % (len(self.plan.days) - 1)]
            if text and path.startswith(_BUSY_FOLDERS) and day >= landed and _RETURNS_A_NAME.search(text):
                files[path] = _RETURNS_A_NAME.sub(r"\1(\2,)[0]", text)
        return files


class NativeReplay(BusyReplay):
    """A file among the binaries decides, and no Python does."""

    def files(self, day: date) -> Mapping[str, str | None]:
        parameter = self.source.python[changes.PARAMETER].replace(changes.PICKLES_ATTRIBUTES, _ASKS_THE_BINARY)
        return {**super().files(day), changes.PARAMETER: parameter, _BINARY: "1" * (day >= self.plan.first_bad)}
