"""Which frames are the repro's own."""

import re

from bisector.model.failure import Failure, Frame

_INSTALLED = re.compile(
    r"(?:site|dist)-packages[/\\]|[/\\]lib(?:64)?[/\\]python\d|^/venv/|(?:^|[/\\])torch[/\\]|torchinductor_"
    r"|^<(?!string>|stdin>)|/bin/(?:torchrun|pytest)$|sitecustomize\.py$"
)
_API_ERRORS = ("ImportError", "ModuleNotFoundError", "AttributeError")


def is_own(frame: Frame) -> bool:
    return not _INSTALLED.search(frame.file)


def own_frames(frames: tuple[Frame, ...]) -> list[Frame]:
    return [frame for frame in frames if is_own(frame)]


def is_api_error(failure: Failure) -> bool:
    """The repro asked for a module or a name that this build does not have."""
    if failure.kind != "exception" or failure.type not in _API_ERRORS:
        return False
    if failure.message.startswith("'NoneType' object") or re.search(r"\.so\b|undefined symbol", failure.message):
        return False  # a wrong value or a broken library, not a missing name
    askers = [frame for frame in failure.frames if frame.function != "__getattr__" and "importlib" not in frame.file]
    return bool(askers) and is_own(askers[-1])
