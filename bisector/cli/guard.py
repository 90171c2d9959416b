"""Turn every way in which a command can end into one message and the documented exit code."""

import io
import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from bisector.model.errors import BisectError, MachineError

INTERRUPTED = 130


def run_guarded(group: click.Group) -> NoReturn:
    # Children are cleaned up by unwinding, so these signals must raise as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    # A closed stream is None, and its number would go to the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115 (it stays open)
    try:
        sys.exit(group.main(prog_name="bisect", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        _exit(error.exit_code, error.format_message(), shown=usage.getvalue())
    except (click.Abort, KeyboardInterrupt):
        _exit(INTERRUPTED, "Interrupted. Finished runs are kept: the same command goes on from here.")
    except BisectError as error:
        _exit(error.exit_code, str(error))
    except OSError as error:
        _exit(MachineError.exit_code, str(MachineError.from_os_error(error)))
    except Exception as error:
        message = f"This is a bug in torch-bisector ({error!r}). Please report the text above."
        _exit(BisectError.exit_code, message, shown=f"{traceback.format_exc()}Error: {message}")
    finally:
        try:
            sys.stderr.flush()
        except OSError:  # progress that nobody read would turn the exit code into 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _exit(code: int, message: str, *, shown: str = "") -> NoReturn:
    # Not at the top, so that --help starts fast.
    from bisector.cli.output import print_text, print_to_stderr
    from bisector.model.redaction import without_credentials

    with suppress(OSError):
        print_to_stderr(shown.rstrip() or (message if code == INTERRUPTED else f"Error: {message}"))
        if "--json" in sys.argv[1:]:
            print_text(json.dumps({"error": without_credentials(message), "exit_code": code}))
    sys.exit(code)
