"""Load a repro or a nightly config: the file, then the flags over it, then the checks that span several keys."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisector.model.build import BuildSpec
from bisector.repro.bundle import Bundle
from bisector.repro.document import YamlNode, read_document
from bisector.repro.files import (
    YAML_SUFFIXES,
    anchored,
    exists,
    expand,
    find_repro,
    find_shipped,
    repro_in,
    suggestion,
)
from bisector.repro.keys import ConfigKeys, MatrixKeys, ReproKeys
from bisector.repro.model import Cell, Mount, NightlyConfig, Repro, Stage
from bisector.repro.project import project_root, with_project
from bisector.repro.project.command import command_keys, find_root, named_paths
from bisector.repro.stages import LAUNCH_KEYS, read_stages
from bisector.repro.values import bare, parse_build_spec, parse_source_build, quoted
from bisector.repro.wheel_files import find_wheel

_LOCK_SUFFIXES = (".txt", ".lock", ".toml")


def load_repro(source: str | Path, overrides: Mapping[str, object] = MappingProxyType({})) -> Repro:
    """Read a YAML file, a script, a folder or a shipped repro. `overrides` holds the flags' values by key."""
    path = find_repro(source)
    return _load(path, _document(path), overrides)


def load_command(words: Sequence[str], overrides: Mapping[str, object]) -> tuple[Repro, dict[str, object]]:
    """A command of the project that holds the current folder, and the keys of a repro.yaml that says the same."""
    here = Path.cwd()
    keys = command_keys(words, find_root(here), here)
    repro = _load(here / "repro.yaml", YamlNode.from_flag(str(here), keys), overrides)
    flags = {key: given for key, given in overrides.items() if given not in (None, (), [])}
    return replace(repro, typed=shlex.join(words)), keys | flags


def _load(path: Path, written: YamlNode, overrides: Mapping[str, object]) -> Repro:
    document = _with_overrides(written, overrides)
    ends = {key: found for key in ("good", "bad") if (found := _environment(key, document, overrides, path))}
    wheels = {key: wheel for key in ("good", "bad") if (wheel := _wheel(key, document, overrides, path))}
    keys = ReproKeys.read(_without(document, ends | wheels))
    if keys.untrusted and (named := [key for key in (*ends, *wheels) if not overrides.get(key)]):
        raise document.at(named[0]).fault(
            "an untrusted repro may not name files of this machine. Give them with --good and --bad."
        )
    bundle = Bundle(path.parent, confined=bool(keys.untrusted))
    with document.at("project").located():
        root, left_out = _add_project(keys, bundle, path)
    stages = read_stages(keys, document, bundle)
    for entry, at in _placed(keys.files, document.at("files")):
        with at.located():
            bundle.add_entry(entry)
    name = root.name if root and path.stem == "repro" else path.stem
    defaults: dict[str, Any] = {"name": name, "gpus": max(stage.nproc for stage in stages)}
    derived: dict[str, Any] = {
        "stages": stages,
        "files": dict(sorted(bundle.files.items())),
        "executables": frozenset(bundle.executables),
        "extra_files": tuple(sorted(bundle.extra_files)),
        "shown_files": _shown_files(keys, stages, bundle),
        "offline": keys.network is False,
        "mounts": _mounts(_placed(keys.mounts, document.at("mounts")), path.parent),
    }
    if ends:
        _check_environments(ends, keys, document)
        derived["environments"] = ends["good"], ends["bad"]
    if keys.repository:
        derived["repository"] = _repository(keys.repository, _base_of("repository", overrides, path))
    if keys.build is True and isinstance(command := _written_build(written), str):
        derived["build"] = command
    plain = {
        key: value for key, value in keys.given().items() if key not in (*LAUNCH_KEYS, "project", "include_source")
    }
    derived |= wheels
    repro = Repro(path=path, **(defaults | plain | derived))
    _check_consistent(repro, document)
    if keys.project and root:
        with document.at("project").located():
            repro = with_project(repro, keys.project, root, left_out)
    return replace(repro, device="cpu") if repro.gpus == 0 else repro


def _add_project(keys: ReproKeys, bundle: Bundle, file: Path) -> tuple[Path | None, list[str]]:
    """Returns its folder, and what is too large to take."""
    if keys.project is None:
        return None, []
    if keys.untrusted:
        raise ValueError("an untrusted repro may not read this machine's environment. Use `files` and `requirements`.")
    root = project_root(keys.project, file.parent)
    commands = [each.command for each in (keys, *(keys.stages or ())) if each.command]
    return root, bundle.add_project(root, (path for line in commands for path in named_paths(line, root)), file)


def _shown_files(keys: ReproKeys, stages: Sequence[Stage], bundle: Bundle) -> tuple[str, ...]:
    """A report may be posted, so the files of a whole folder are shown only on request."""
    if not (keys.project is None if keys.include_source is None else keys.include_source):
        return ()
    commands = " ".join(stage.command or "" for stage in stages)
    others = sorted(bundle.extra_files if keys.include_source else bundle.named_files)
    others = sorted(
        (name for name in others if name.endswith(".py") and bundle.files[name]), key=lambda name: name not in commands
    )
    return tuple(dict.fromkeys([*(stage.script for stage in stages if stage.script), *others]))


def _document(path: Path) -> YamlNode:
    if path.suffix.lower() == ".py":
        return YamlNode({"script": YamlNode(str(path), str(path))}, str(path))
    document = read_document(path)
    if document.at("repros") is not document:
        raise document.at("repros").fault("this is a nightly config, not a repro. Run it with `bisect nightly`.")
    return document


def _with_overrides(document: YamlNode, overrides: Mapping[str, object]) -> YamlNode:
    if not isinstance(document.data, dict):
        return document
    flags = {
        key: YamlNode.from_flag(f"--{key.replace('_', '-')}", given)
        for key, given in overrides.items()
        if given not in (None, (), [])
    }
    return replace(document, data=document.data | flags)


def _written_build(document: YamlNode) -> bool | str:
    """--build does not take the file's command away."""
    written = document.at("build")
    return isinstance(written.data, str) and not written.is_null and parse_source_build(written.data)


def _base_of(key: str, overrides: Mapping[str, object], path: Path) -> Path:
    """A path in a flag starts at the current folder, and one in a file at that file's."""
    return Path.cwd() if overrides.get(key) else path.parent


def _environment(key: str, document: YamlNode, overrides: Mapping[str, object], file: Path) -> Path | None:
    """The path that an end names. A folder that is called like a build needs a "./" before it."""
    node = document.at(key)
    if node is document or not isinstance(node.data, str) or not (written := bare(node.data)):
        return None
    path = anchored(written, _base_of(key, overrides, file))
    if written.endswith(".whl"):
        return None
    if not written.endswith(_LOCK_SUFFIXES):
        with suppress(ValueError):
            parse_build_spec(written, package="any")
            return None
    if exists(path):
        return path
    if written.endswith(_LOCK_SUFFIXES) or written.startswith(("/", "./", "../", "~", ".venv")):
        raise node.fault(
            f"{quoted(written)} does not exist. Paths start at {_base_of(key, overrides, file)}.{suggestion(path)}"
        )
    return None


def _wheel(key: str, document: YamlNode, overrides: Mapping[str, object], file: Path) -> BuildSpec | None:
    node = document.at(key)
    if node is document or not isinstance(node.data, str):
        return None
    with node.located():
        return find_wheel(node.data, _base_of(key, overrides, file))


def _without(document: YamlNode, keys: Mapping[str, object]) -> YamlNode:
    if not (keys and isinstance(document.data, dict)):
        return document
    return replace(document, data={key: node for key, node in document.data.items() if key not in keys})


def _check_environments(ends: Mapping[str, Path], keys: ReproKeys, document: YamlNode) -> None:
    at = document.at(next(iter(ends)))
    if len(ends) == 1:
        other = "bad" if "good" in ends else "good"
        raise at.fault(f"this is an environment, so `{other}` must be one too. Save it with `pip freeze`.")
    if keys.package or keys.torch:
        raise at.fault("two environments say which packages are searched. Remove `package` and `torch`.")


def _repository(written: str, base: Path) -> str:
    if written.lower() == "none":
        return "none"
    return written.rstrip("/") if re.match(r"[\w+]+://|[\w.-]+@[\w.-]+:", written) else str(anchored(written, base))


def _placed(entries: Sequence[str] | None, node: YamlNode) -> list[tuple[str, YamlNode]]:
    return [(entry, node.at(index)) for index, entry in enumerate(entries or ())]


def _mounts(entries: list[tuple[str, YamlNode]], base: Path) -> tuple[Mount, ...]:
    mounts: dict[str, Mount] = {}
    for written, at in entries:
        mount = _mount(written, at, base)
        if mounts.setdefault(mount.target, mount) != mount:
            raise at.fault(f"two mounts have the target {quoted(mount.target)}. Give each its own.")
    return tuple(mounts.values())


def _mount(written: str, at: YamlNode, base: Path) -> Mount:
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


def _check_consistent(repro: Repro, document: YamlNode) -> None:
    def contradiction(key: str, other: str, what: str, advice: str) -> Exception:
        return document.at(key).fault(f"{what} (see also `{other}`, {document.at(other).place}). {advice}")

    if repro.good and _same_build(repro.good, repro.bad):
        raise contradiction("good", "bad", f"good and bad are the same build, {repro.bad}", "Name two different ones.")
    if repro.torch and repro.package == "torch":
        raise document.at("torch").fault(
            "this holds torch fixed while another package is searched. Name that one with `package`; or, to search "
            "torch, name its builds with `good` and `bad`."
        )
    if repro.package in [canonicalize_name(Requirement(line).name) for line in repro.requirements if "[" not in line]:
        advice = "Remove it there, and name its builds with `good` and `bad`."
        raise contradiction("requirements", "package", f"{repro.package} is the thing under test", advice)
    if repro.device == "cuda" and repro.variant in ("cpu", "xpu"):
        advice = "Choose a variant such as cu126, or the device cpu."
        raise contradiction("variant", "device", f"{repro.variant} wheels cannot use the device cuda", advice)
    if repro.device == "cuda" and repro.gpus == 0:
        raise contradiction("gpus", "device", "the device cuda needs a GPU", "Ask for one, or choose the device cpu.")
    for key in ("metric", "expect"):
        if repro.compare and getattr(repro, key):
            raise contradiction("compare", key, "these are two ways to say what the failure is", "Keep one.")
    for key in ("rtol", "atol"):
        if getattr(repro, key) is not None and not repro.compare:
            raise document.at(key).fault("a tolerance needs something to compare. Add `compare`, or --compare stdout.")
    for name in repro.secrets:
        if name in repro.env:
            raise contradiction("secrets", "env", f"{name} is both a secret and set in this file", "Keep one.")


def _same_build(good: BuildSpec, bad: BuildSpec) -> bool:
    if good.file or bad.file:
        return good.file == bad.file
    return good.date == bad.date and (good.date is not None or good.version == bad.version)


def load_config(path: str | Path) -> NightlyConfig:
    """The repros are found but not loaded, so that a fault in one does not stop the others."""
    path = anchored(str(path), Path.cwd())
    document = read_document(path)
    keys = ConfigKeys.read(document)
    repros = {found for entry in _placed(keys.repros, document.at("repros")) for found in _repros(*entry, config=path)}
    if not repros:
        raise document.at("repros").fault("this is empty. Name repro files, folders, globs or shipped repros.")
    matrix = keys.matrix or MatrixKeys()
    pairs = itertools.product(matrix.variant or [None], matrix.python or [None])
    given: dict[str, Any] = keys.given() | {
        "repros": tuple(sorted(repros)),
        "cells": tuple(dict.fromkeys(itertools.starmap(Cell, pairs))),
    }
    given.pop("matrix", None)
    for key in ("site", "junit"):
        if key in given:
            given[key] = _output(given[key], document.at(key), base=path.parent, folder=key == "site")
    return NightlyConfig(path=path, **given)


def _repros(written: str, at: YamlNode, *, config: Path) -> list[Path]:
    found = [path for match in expand(written, config.parent) for path in _repros_at(match) if path != config]
    if not found and (shipped := find_shipped(written)):
        return [shipped]
    if not found:
        hint = suggestion(anchored(written, config.parent))
        raise at.fault(f"{quoted(written)} matches no repro. Paths start at {config.parent}.{hint}")
    # A wide glob takes in the scripts of the YAML files too.
    return [path for path in found if path.suffix in YAML_SUFFIXES] or found


def _repros_at(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif single := repro_in(path):
        yield single
    else:
        yield from (file for suffix in YAML_SUFFIXES for file in path.glob(f"[!.]*{suffix}"))


def _output(written: str, at: YamlNode, *, base: Path, folder: bool) -> Path:
    path = anchored(written, base)
    if path.exists() and path.is_dir() != folder:
        raise at.fault(f"{path} is {'a file. Name a folder' if folder else 'a folder. Name a file'}.")
    return path
