"""Stacks: which frames are the repro's own, where a process died of a signal, and where the ranks of a hang wait."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from bisector.failure.lines import LogLine, plain
from bisector.model.failure import Failure, Frame

_INSTALLED = re.compile(
    r"(?:site|dist)-packages[/\\]|[/\\]lib(?:64)?[/\\]python\d|^/venv/|(?:^|[/\\])torch[/\\]|torchinductor_"
    r"|^<(?!string>|stdin>)|/bin/(?:torchrun|pytest)$|sitecustomize\.py$"
)
_API_ERRORS = ("ImportError", "ModuleNotFoundError", "AttributeError")


# Linux's numbers, whatever the host: most logs come from Linux, and macOS differs only in SIGBUS among these.
_SIGNALS = {
    1: ("SIGHUP", "Hangup"),
    2: ("SIGINT", "Interrupt"),
    3: ("SIGQUIT", "Quit"),
    4: ("SIGILL", "Illegal instruction"),
    5: ("SIGTRAP", "Trace/breakpoint trap"),
    6: ("SIGABRT", "Aborted"),
    7: ("SIGBUS", "Bus error"),
    8: ("SIGFPE", "Floating point exception"),
    9: ("SIGKILL", "Killed"),
    11: ("SIGSEGV", "Segmentation fault"),
    13: ("SIGPIPE", "Write to a closed pipe"),
    14: ("SIGALRM", "Alarm clock"),
    15: ("SIGTERM", "Terminated"),
    24: ("SIGXCPU", "CPU time limit exceeded"),
    25: ("SIGXFSZ", "File size limit exceeded"),
}
_WORDS = dict(_SIGNALS.values())
_NAMES = {words: name for name, words in _WORDS.items()}
_FATAL = "Fatal Python error: "
_SHELL = re.compile(
    r"(?:(?:\S+: )?(?:line \d+: +|\[\d+\]\+? +)\d* *|zsh: |srun: error: .*: )?"
    r"(Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception|Killed)"
    r"(?:: \d+)?(?: +\(core dumped\).*|  .*)?$",
    re.IGNORECASE,
)
_NATIVE_WORDS = re.compile(
    r"\s*what\(\): +(.*)|(?:.* \.\.\. )?(terminate called without.*"
    r"|(?:free|malloc|realloc|munmap_chunk)\(\): .*|double free.*"
    r"|corrupted (?:size|double).*|.*Assertion `.*' failed.*)"
)
_STACK_FRAME = re.compile(r'\s*File "([^"]+)", line (\d{1,9}) in (.+)')
_THREAD = re.compile(r"(?:Current thread|Thread|Stack) .*most recent call first")
_LONGEST_DUMP = 1000


_TITLE = re.compile(r"^--- (.+) ---$", re.MULTILINE)
_PASS_THROUGH = {"wrapper", "inner", "wrapped", "decorate_context", "_wrapped_call_impl", "_call_impl"}
_MOST_NAMED = 8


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


def signal_of_exit(code: int) -> str | None:
    """The signal behind a negative exit code, or behind a shell's 128 + N."""
    if code < 0:
        return _SIGNALS[-code][0] if -code in _SIGNALS else f"signal {-code}"
    return _SIGNALS[code - 128][0] if code - 128 in _SIGNALS else None


def signal_failure(name: str, rank: int | None) -> Failure:
    return Failure(kind="signal", type=name, message=_WORDS.get(name, ""), rank=rank)


def read_crashes(lines: Sequence[LogLine]) -> list[tuple[int, Failure]]:
    """Each crash with its position. A shell's notice of a crash that left a stack is one more of them."""
    crashes: list[tuple[int, Failure]] = []
    dumps: dict[int | None, list[str]] = {}
    native: dict[int | None, str] = {}
    starts: list[tuple[int, LogLine, str, list[str]]] = []
    for position, line in enumerate(lines):
        text = line.text
        if _FATAL in text:
            dumps[line.rank] = [_FATAL + text.rpartition(_FATAL)[2]]
            starts.append((position, line, native.pop(line.rank, ""), dumps[line.rank]))
        elif found := _SHELL.match(text):
            crash = signal_failure(_NAMES.get(found[1].capitalize(), "SIGABRT"), line.rank)
            crashes.append((position, _with_words(crash, native.pop(line.rank, ""))))
        elif found := _NATIVE_WORDS.match(text):
            native[line.rank] = found[1] or found[2] or ""
        elif line.rank in dumps and len(dumps[line.rank]) < _LONGEST_DUMP:
            if not text or _STACK_FRAME.match(text) or _THREAD.match(text):
                dumps[line.rank].append(text)
            elif text.startswith(("Extension modules", "Traceback")):
                del dumps[line.rank]
    crashes += [(position, _crash(dump, line.rank, words)) for position, line, words, dump in starts]
    return sorted(crashes, key=lambda crash: crash[0])


def native_words(lines: Sequence[LogLine]) -> str:
    """What C++ or the allocator said last before it aborted."""
    said = [found[1] or found[2] or "" for line in lines if (found := _NATIVE_WORDS.match(line.text))]
    return said[-1] if said else ""


def with_abort_words(crash: Failure, lines: Sequence[LogLine]) -> Failure:
    return _with_words(crash, native_words(lines) if crash.type == "SIGABRT" else "")


def _crash(dump: list[str], rank: int | None, native: str) -> Failure:
    words = dump[0].removeprefix(_FATAL).replace("Floating-point", "Floating point")
    name = next((name for known, name in _NAMES.items() if words.startswith(known)), None)
    crash = _with_words(signal_failure(name or "SIGABRT", rank), native if name else words)
    return crash.model_copy(update={"frames": stack_frames(dump, crashed=True), "traceback": "\n".join(dump).rstrip()})


def _with_words(crash: Failure, words: str) -> Failure:
    return crash.model_copy(update={"message": f"{crash.message}: {words}"}) if words else crash


def stack_frames(dump: Sequence[str], *, crashed: bool = False) -> tuple[Frame, ...]:
    """The main thread of a faulthandler dump, or the one that crashed; outermost frame first."""
    threads: list[list[Frame]] = [[]]
    current: list[Frame] = []
    for text in dump:
        if _THREAD.match(text):
            threads.append([])
            if crashed and text.startswith("Current"):
                current = threads[-1]
        elif found := _STACK_FRAME.match(text):
            threads[-1].append(Frame(file=found[1], line=int(found[2]), function=found[3]))
    # Threads are listed newest first.
    return tuple(reversed(current or next((thread for thread in reversed(threads) if thread), [])))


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
