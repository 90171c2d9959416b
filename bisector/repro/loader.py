"""Load a repro: the file, then the flags over it, then the checks that span several keys."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from bisector.model.build import BuildSpec
from bisector.repro.bundle import Bundle
from bisector.repro.document import read_document
from bisector.repro.keys import REPRO
from bisector.repro.model import Mount, Repro
from bisector.repro.sources import anchored, exists, find_repro, suggestion
from bisector.repro.stages import LAUNCH_KEYS, read_stages
from bisector.repro.value import Value, quoted


def load_repro(source: str | Path, overrides: Mapping[str, object] = MappingProxyType({})) -> Repro:
    """Read a YAML file, a script, a folder or a shipped repro. `overrides` holds the flags' values by key."""
    path = find_repro(source)
    document = _with_overrides(_document(path), overrides)
    given = REPRO.read(document)
    bundle = Bundle(path.parent, confined=given.get("untrusted", False))
    stages = read_stages(given, document, bundle)
    extra_files = {name for entry in given.get("files", ()) for name in bundle.add_entry(*entry)}
    defaults: dict[str, Any] = {"name": path.stem, "gpus": max(stage.nproc for stage in stages)}
    derived: dict[str, Any] = {
        "stages": stages,
        "files": dict(sorted(bundle.files.items())),
        "executables": frozenset(bundle.executables),
        "extra_files": tuple(sorted(extra_files)),
        "mounts": _mounts(given.get("mounts", ()), path.parent),
    }
    plain = {key: value for key, value in given.items() if key not in LAUNCH_KEYS}
    repro = Repro(path=path, **(defaults | plain | derived))
    _check_consistent(repro, document)
    return replace(repro, device="cpu") if repro.gpus == 0 else repro


def _document(path: Path) -> Value:
    if path.suffix.lower() == ".py":
        return Value({"script": Value(str(path), str(path))}, str(path))
    document = read_document(path)
    if document.child("repros") is not document:
        raise document.child("repros").fault("this is a nightly config, not a repro. Run it with `bisect nightly`.")
    return document


def _with_overrides(document: Value, overrides: Mapping[str, object]) -> Value:
    if not isinstance(document.data, dict):
        return document
    flags = {
        key: Value.from_flag(f"--{key.replace('_', '-')}", given)
        for key, given in overrides.items()
        if given not in (None, (), [])
    }
    return replace(document, data=document.data | flags)


def _mounts(entries: tuple[tuple[str, Value], ...], base: Path) -> tuple[Mount, ...]:
    mounts: dict[str, Mount] = {}
    for written, at in entries:
        mount = _mount(written, at, base)
        if mounts.setdefault(mount.target, mount) != mount:
            raise at.fault(f"two mounts have the target {quoted(mount.target)}. Give each its own.")
    return tuple(mounts.values())


def _mount(written: str, at: Value, base: Path) -> Mount:
    if written.endswith(":rw"):
        raise at.fault("mounts are read-only. Remove ':rw', and write to the working folder.")
    source, target = written.removesuffix(":ro"), ""
    if ":" in source and not exists(anchored(source, base)):
        source, _, target = source.rpartition(":")
    path = anchored(source, base)
    if not source or not exists(path):
        raise at.fault(f"{quoted(source)} does not exist. Paths start at {base}.{suggestion(path)}")
    target = posixpath.normpath(re.sub("^/+", "/", target or str(path)))
    if not target.startswith("/") or target == "/":
        raise at.fault(f"{quoted(target)} cannot be a mount's target. Write an absolute path, as in data:/data.")
    return Mount(path.resolve(), target)


def _check_consistent(repro: Repro, document: Value) -> None:
    def contradiction(key: str, other: str, what: str, mend: str) -> Exception:
        return document.child(key).fault(f"{what} (see also `{other}`, {document.child(other).place}). {mend}")

    if repro.good and _same_build(repro.good, repro.bad):
        raise contradiction("good", "bad", f"good and bad are the same build, {repro.bad}", "Name two different ones.")
    if repro.device == "cuda" and repro.variant in ("cpu", "xpu"):
        mend = "Choose a variant such as cu126, or the device cpu."
        raise contradiction("variant", "device", f"{repro.variant} wheels cannot use the device cuda", mend)
    if repro.device == "cuda" and repro.gpus == 0:
        raise contradiction("gpus", "device", "the device cuda needs a GPU", "Ask for one, or choose the device cpu.")
    for name in repro.secrets:
        if name in repro.env:
            raise contradiction("secrets", "env", f"{name} is both a secret and set in this file", "Keep one.")


def _same_build(good: BuildSpec, bad: BuildSpec) -> bool:
    return good.date == bad.date and (good.date is not None or good.version == bad.version)
