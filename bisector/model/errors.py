"""Errors that end a command with one message and a documented exit code."""

import errno
import re
import shutil


class BisectError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""

    exit_code = 4


class UsageError(BisectError):
    """A wrong call or a wrong file."""

    exit_code = 2


class MachineError(BisectError):
    """The machine, the network or a service stopped the work. No build is blamed."""

    exit_code = 3

    @staticmethod
    def disk_full(where: object) -> "MachineError":
        return MachineError(
            f"The disk is full (writing to {where}). Free some space, run `bisect cache prune`, or point --home at "
            "a larger disk. Finished runs are kept."
        )

    @staticmethod
    def from_os_error(error: OSError) -> "MachineError":
        if isinstance(error, shutil.Error) and error.args and isinstance(error.args[0], list):
            _, target, why = error.args[0][0]  # copytree keeps each file's error, and only as text
            known = re.match(r"\[Errno (\d+)\] ([^:]+)", why)
            error = OSError(int(known[1]), known[2], str(target)) if known else OSError(why)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return MachineError.disk_full(error.filename or "the cache")
        return MachineError(f"The system refused an operation: {error}. Fix that and run the command again.")


def says_disk_full(output: str) -> bool:
    """Of what another program printed."""
    return re.search("no space left|quota exceeded", output, re.IGNORECASE) is not None


class UnreachableError(MachineError):
    """An index or another service gave no answer."""


class UnusableBuildError(Exception):
    """One build cannot be fetched or installed. The search steps round it."""


class BuildGoneError(UnusableBuildError):
    """The index names the build, but no longer serves it."""


class CancelledError(Exception):
    """The work was given up, because nobody needs it any more."""
