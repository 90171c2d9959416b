"""What runs: `script`, `code`, `command` or `stages`, always as a tuple of stages."""

import shlex
from typing import Any

from bisector.repro.bundle import Bundle
from bisector.repro.model import Stage
from bisector.repro.value import Value

_PROGRAMS = ("script", "code", "command")
LAUNCH_KEYS = (*_PROGRAMS, "stages", "args", "launcher", "nproc")


def read_stages(top: dict[str, Any], document: Value, bundle: Bundle) -> tuple[Stage, ...]:
    if _program(top, document, (*_PROGRAMS, "stages")) != "stages":
        return (_stage(top | {"env": {}}, document, {}, document, bundle, "inline.py"),)
    if top.get("args"):
        raise document.child("args").fault("with `stages`, each stage has its own. Move it into a stage.")
    stages = tuple(
        _stage(own, at, top, document, bundle, f"inline_{number}.py")
        for number, (own, at) in enumerate(top["stages"], 1)
    )
    if all(stage.torch for stage in stages):
        raise document.child("stages").fault("no stage runs on the build under test. Give it one without `torch`.")
    return stages


def _program(fields: dict[str, Any], at: Value, keys: tuple[str, ...]) -> str:
    given = [key for key in fields if key in keys]
    if not given:
        raise at.fault(f"nothing says what to run. Add one of: {', '.join(keys)}.")
    if len(given) > 1:
        raise at.child(given[1]).fault(f"`{given[0]}` already says what to run. Keep one, or make each a stage.")
    return given[0]


def _stage(own: dict[str, Any], at: Value, top: dict[str, Any], document: Value, bundle: Bundle, inline: str) -> Stage:
    program = _program(own, at, _PROGRAMS)
    args = own.get("args", ())
    launcher = own.get("launcher", top.get("launcher", Stage.launcher))
    # A stage that asks for plain python is one process, however many ranks the others have.
    nproc = own.get("nproc", 1 if own.get("launcher") == "python" else top.get("nproc", Stage.nproc))
    shared = {"nproc": nproc, "torch": own.get("torch"), "env": own.get("env", {})}
    if program == "command":
        if own.get("launcher") == "torchrun":
            raise at.child("launcher").fault(
                "a `command` has no launcher. Remove it, and call torchrun in the command."
            )
        return Stage(command=f"{own['command']} {shlex.join(args)}".strip(), launcher="python", **shared)
    if launcher == "python" and nproc > 1:
        chosen = (at if "launcher" in own else document).child("launcher").place
        raise (
            (at if "nproc" in own else document)
            .child("nproc")
            .fault(
                f"{nproc} ranks need torchrun, but the launcher is python ({chosen}). Use torchrun, or set nproc to 1."
            )
        )
    if program == "script":
        return Stage(script=bundle.add_script(*own["script"]), args=args, launcher=launcher, **shared)
    if not own["code"].strip():
        raise at.child("code").fault("this is empty. Write the Python below `code: |`, indented.")
    return Stage(script=bundle.add_code(own["code"], inline), args=args, launcher=launcher, **shared)
