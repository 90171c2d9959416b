"""The key `project`: a folder's own files, its dependencies at the user's versions, and the line that installs it."""

import os
import re
import shlex
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from bisector.model.errors import UsageError
from bisector.repro.encoding import read_text
from bisector.repro.files import anchored, suggestion
from bisector.repro.keys import ProjectKeys
from bisector.repro.lock_files import PackageList, read_packages
from bisector.repro.model import ProjectFolder, Repro
from bisector.repro.project.declared import BUILD_FILES, Declared, read_declared
from bisector.repro.project.environment import find_environment, imported_modules, installed_folders, providers
from bisector.repro.project.versions import loosened, pins_of, preferences
from bisector.repro.requirements_file import name_of
from bisector.repro.values import parse_build_spec, quoted

LOCK_FILES = ("uv.lock", "poetry.lock", "pylock.toml", "pdm.lock")
_OWN_PYTHON = sys.version_info.minor
# The copy has no .git for these to read the version from.
_VERSION_VARIABLES = {
    "setuptools-scm|hatch-vcs|flit-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
}


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (*BUILD_FILES, *LOCK_FILES, "requirements.txt"))  # noqa: PTH113


def project_root(keys: ProjectKeys, base: Path) -> Path:
    root = anchored(keys.path or ".", base)
    if not root.is_dir():
        raise ValueError(f"{quoted(keys.path or '')} is no folder. Paths start at {base}.{suggestion(root)}")
    if root.resolve() in (Path.home().resolve(), *Path.home().resolve().parents):
        raise ValueError(f"{root} is no project's folder, and all of it would be copied. Change into the project's.")
    return root.resolve()


def with_project(repro: Repro, keys: ProjectKeys, root: Path, left_out: Sequence[str]) -> Repro:
    """`repro` holds the project's files already. What it says itself wins over what the project says."""
    declared = read_declared(root)
    environment = None if repro.environments else _environment(keys, root, repro.path.parent)
    installed = read_packages(environment, {}) if environment else PackageList(root)
    python = repro.python or installed.python or _python(declared)
    markers = {"python_version": python, "python_full_version": f"{python}.99"}
    lock = next((root / name for name in LOCK_FILES if (root / name).is_file()), None)
    locked = _locked(lock, markers) if lock else {}

    folders = installed_folders(environment) if environment else {}
    declared.paths = {
        name: each for name, each in folders.items() if name not in ("torch", repro.package)
    } | declared.paths
    members, wanted = _with_local_projects(declared, _extras(keys, declared))
    versions = pins_of(wanted, markers) | locked | installed.versions
    wanted += [each for each in declared.optional if name_of(each) in installed.versions and not each.url]
    wanted = wanted or list(map(Requirement, locked))
    if environment:
        names = set(_used_from(environment, repro)) & installed.versions.keys()
        wanted += map(Requirement, sorted(names - set(map(name_of, wanted))))
    packages = [each for each in members if each.build_requires is not None and keys.install is not False]
    wanted += [Requirement(line) for each in packages if _builds_with_torch(each) for line in _build_needs(each)]

    own = {repro.package, *(each.name for each in members), *(keys.exclude or ())}
    overridden = {name_of(Requirement(line)) for line in repro.requirements}
    extras_of_searched = {extra for each in wanted if name_of(each) == repro.package for extra in each.extras}
    lines = loosened((each for each in wanted if name_of(each) not in own | overridden), versions)
    lines += [f"{repro.package}[{','.join(sorted(extras_of_searched))}]"] if extras_of_searched else []
    held = [(name, None, version) for name, version in preferences(versions).items() if name not in own | overridden]
    sources = [str(_shown(each, root)) for each in (environment, lock) if each][:1]
    folder = ProjectFolder(root, python, tuple(declared.files), next(iter(sources), None), tuple(left_out))
    if repro.package != "torch" and repro.torch is None and "torch" in versions:
        with suppress(ValueError):  # a build from source is on no index
            repro = replace(repro, torch=parse_build_spec(versions["torch"].partition("+")[0]))
    if repro.environments:  # they name every package themselves
        lines, held, folder = [], [], replace(folder, declared_in=(), versions_from=None)
    has_token = bool(os.environ.get("HF_TOKEN")) and "HF_TOKEN" not in (*repro.secrets, *repro.env)
    return replace(
        repro,
        project=folder,
        requirements=(*lines, *repro.requirements),
        held=tuple(held),
        setup=(*(_install_line(each, root, environment) for each in packages), *repro.setup),
        secrets=(*repro.secrets, *["HF_TOKEN"] * has_token),
        network=not repro.offline,
    )


def _shown(path: Path, root: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path


def _environment(keys: ProjectKeys, root: Path, base: Path) -> Path | None:
    if keys.venv is None or keys.venv.lower() == "none":
        return None if keys.venv else find_environment(root)
    if not (path := anchored(keys.venv, base)).is_dir():
        raise ValueError(f"the venv {quoted(keys.venv)} is no folder. Paths start at {base}.{suggestion(path)}")
    return path


def _python(declared: Declared) -> str:
    file = declared.folder / ".python-version"
    if file.is_file() and (said := re.search(r"3\.\d+", read_text(file, 2**16))):
        return said[0]
    nearest = [f"3.{minor}" for minor in sorted(range(7, 20), key=lambda minor: abs(minor - _OWN_PYTHON))]
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(declared.requires_python)
        nearest = [each for each in nearest if f"{each}.0" in allowed or f"{each}.99" in allowed] or nearest
    return nearest[0]


def _extras(keys: ProjectKeys, declared: Declared) -> list[str]:
    known = sorted({*declared.extras, *declared.groups})
    for extra in keys.extras or ():
        if canonicalize_name(extra) not in known:
            raise ValueError(f"it has no extra or group {quoted(extra)}. It has: {', '.join(known) or 'none'}.")
    return [*declared.for_tests, *(keys.extras or ())]


def _with_local_projects(top: Declared, extras: Sequence[str]) -> tuple[list[Declared], list[Requirement]]:
    """The project and those in its folder that it needs, and what all of them need from elsewhere."""
    members, wanted, paths = {top.folder: top}, [], dict(top.paths)
    pending, seen = [(top.folder, frozenset(extras))], set()
    while pending:
        if (entry := pending.pop()) in seen:
            continue
        seen.add(entry)
        folder = entry[0].resolve()
        member = members.get(folder) or read_declared(folder)
        if not folder.is_relative_to(top.folder):
            wanted.append(Requirement(f"{member.name or folder.name}[{','.join(entry[1])}] @ {folder.as_uri()}"))
            continue
        members[folder], paths = member, member.paths | paths
        needed = member.wanted(entry[1])
        wanted += [each for each in needed if name_of(each) not in paths]
        pending += [(paths[name_of(each)], frozenset(each.extras)) for each in needed if name_of(each) in paths]
        pending += member.local
    return list(reversed(members.values())), wanted


def _locked(lock: Path, markers: Mapping[str, str]) -> dict[str, str]:
    """What its tool installs by default; and of extras and groups, those that have one version on every platform."""
    try:
        document = tomllib.loads(read_text(lock, 2**26))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{lock} is damaged: {error}. Make it again with the tool that wrote it.") from None
    found: Mapping[str, set[str]] = defaultdict(set)
    for package in document.get("package") or document.get("packages") or ():
        if "version" in package:
            found[canonicalize_name(package["name"])].add(package["version"])
    versions = {name: min(each) for name, each in found.items() if len(each) == 1}
    with suppress(UsageError):  # as for two torches, which does not matter here
        versions |= read_packages(lock, markers).versions
    return versions


def _used_from(environment: Path, repro: Repro) -> Iterator[str]:
    """What the user installed by hand, and the project imports or starts without saying so."""
    words = {word for stage in repro.stages for word in re.findall(r"[\w.-]+", stage.command or "")}
    own = {name.removeprefix("src/").partition("/")[0].removesuffix(".py") for name in repro.files}
    modules = imported_modules(content for name, content in repro.files.items() if name.endswith(".py"))
    started = {name for stage in repro.stages for name in re.findall(r"\s-m (\w+)", stage.command or "")}
    return providers(environment, (modules | started) - own, words)


def _builds_with_torch(member: Declared) -> bool:
    return any(re.match(r"torch(?![\w.-])", line) for line in member.build_requires or ())


def _build_needs(member: Declared) -> list[str]:
    return [*(member.build_requires or ()), "wheel"]


def _install_line(member: Declared, root: Path, environment: Path | None) -> str:
    """An extension is compiled against the build under test, and not against a torch that pip would fetch."""
    tools = " ".join(map(canonicalize_name, member.build_requires or ()))
    stem = (member.name or "").replace("-", "_")
    installed = next(environment.glob(f"lib/python3*/site-packages/{stem}-*.dist-info"), None) if environment else None
    version = installed.stem.partition("-")[2] if installed else "0.0.0"
    variables = [f"{name}={version}" for makers, name in _VERSION_VARIABLES.items() if re.search(makers, tools)]
    options = ["--no-deps", "--ignore-requires-python", *["--no-build-isolation"] * _builds_with_torch(member)]
    place = "." if member.folder == root else f"./{member.folder.relative_to(root)}"
    return shlex.join([*variables, "python", "-m", "pip", "install", *options, "-e", place])
