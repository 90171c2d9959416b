"""The packages of an environment, from pip freeze output, uv.lock, pylock.toml, poetry.lock or a venv's folder."""

import importlib.metadata
import json
import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from bisector.model.errors import UsageError
from bisector.model.redaction import without_credentials
from bisector.repro.encoding import read_text
from bisector.repro.files import exists
from bisector.repro.requirements_file import requirement_lines
from bisector.repro.values import quoted

_MAX_BYTES = 2**26
_FORMS = "Give the output of `pip freeze`, a uv.lock, a pylock.toml, a poetry.lock or a venv's folder."
_OF_TORCH = ("torch", "torchvision", "torchaudio")

_ANNOUNCES_EDITABLE = re.compile(r"# Editable .*\(([\w.-]+)==")  # by pip freeze, before a line with only a folder

Markers = Mapping[str, str]  # the values that differ from this process's, such as python_version
Table = dict[str, Any]


@dataclass
class PackageList:
    path: Path
    versions: dict[str, str] = field(default_factory=dict)  # by normalised name; a URL stands for a version
    loose: dict[str, str] = field(default_factory=dict)  # requirement lines of those that have no one version
    own: list[str] = field(default_factory=list)  # editable and local projects, which no index has
    options: list[str] = field(default_factory=list)  # of pip, such as --extra-index-url
    extras: list[str] = field(default_factory=list)  # and groups, that were taken beside the default ones
    python: str | None = None  # only a venv says
    requires_python: str = ""

    def add(self, name: str, version: str) -> None:
        name = canonicalize_name(name)
        with suppress(InvalidVersion):
            version = str(Version(version))
        if (other := self.versions.setdefault(name, version)) != version:
            both = without_credentials(f"{other} and {version}")
            raise UsageError(f"{self.path} has two versions of {name} for one Python, {both}. Keep one.")

    def add_url(self, name: str, url: str, subdirectory: str | None = None) -> None:
        name, path = canonicalize_name(name), Path(unquote(urlsplit(url).path))
        url += f"#subdirectory={subdirectory}" if subdirectory else ""
        if name not in _OF_TORCH and (not url.startswith("file:") or (exists(path) and path.is_file())):
            return self.add(name, url)
        with suppress(InvalidWheelFilename):
            return self.add(name, str(parse_wheel_filename(path.name)[1]))
        if url.startswith("file:") and exists(path):
            self.own.append(name)
        else:  # conda leaves the folder in which it built the package
            self.loose[name] = name
        return None


def read_packages(path: Path, markers: Markers, used: Collection[str] = ()) -> PackageList:
    """The form is told by the content, because people rename these files. `used` are names that the repro mentions."""
    found = PackageList(path)
    try:
        if path.is_dir():
            _read_venv(found)
        elif re.search(r"(?m)^\s*(\[\[\s*packages?\s*]]|(lock-)?version\s+=\s)", text := read_text(path, _MAX_BYTES)):
            _read_toml(found, tomllib.loads(text), markers, used)
        else:
            _read_requirements(found, path, markers)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        what = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise UsageError(f"{path} is damaged: {what}. Make it again with the tool that wrote it.") from None
    if not found.versions:
        raise UsageError(f"{path} names no package with its version. {_FORMS}")
    return found


def _holds(marker: str | None, markers: Markers) -> bool:
    return not marker or Marker(marker).evaluate({**markers})


def _read_requirements(found: PackageList, file: Path, markers: Markers) -> None:
    announced = ""
    for path, number, line, comment in requirement_lines(file, _MAX_BYTES):
        if editable := _ANNOUNCES_EDITABLE.match(comment):
            announced = editable[1]
        elif re.match(r"-e|--editable|\.{0,2}/|\.$|[\w+]+://", line):
            found.own.append(announced or _project_at(line.split()[-1]))
            announced = ""
        elif option := re.match(r"--[a-z-]+|-[a-z]", line):
            found.options.append(option[0])
        elif line:
            try:
                _add_requirement(found, Requirement(line), markers)
            except InvalidRequirement:
                shown = quoted(without_credentials(line))
                raise UsageError(f"{path}:{number}: {shown} is not a line like numpy==2.2.6. {_FORMS}") from None


def _project_at(place: str) -> str:
    """Where nothing names it, a project is taken to be called as its folder, repository or wheel is."""
    if egg := re.search(r"egg=([\w.-]+)", place):
        return egg[1]
    last = Path(re.split(r"[#?\[]", without_credentials(place))[0].partition("@")[0]).name
    return re.sub(r"\.git$|-\d.*", "", last) or "."


def _add_requirement(found: PackageList, requirement: Requirement, markers: Markers) -> None:
    if requirement.marker and not requirement.marker.evaluate({**markers}):
        return
    exact = [each.version for each in requirement.specifier if each.operator[:2] == "==" and "*" not in each.version]
    if requirement.url:
        found.add_url(requirement.name, requirement.url)
    elif exact:
        found.add(requirement.name, exact[0])
    else:
        found.loose[canonicalize_name(requirement.name)] = f"{requirement.name}{requirement.specifier}"


def _read_toml(found: PackageList, lock: Table, markers: Markers, used: Collection[str]) -> None:
    """What is installed by default, and each extra or group that brings a package which the repro mentions."""
    found.requires_python = str(lock.get("requires-python", ""))
    read = _read_pylock if "packages" in lock else _read_uv if "version" in lock else _read_poetry
    read(found, lock, markers, "")
    tables = ("optional-dependencies", "dev-dependencies")
    of_uv = (
        name for each in filter(_is_project, lock.get("package", [])) for key in tables for name in each.get(key, ())
    )
    for extra in dict.fromkeys([*lock.get("extras", ()), *lock.get("dependency-groups", ()), *of_uv]):
        more = PackageList(found.path)
        with suppress(UsageError):  # it cannot be installed with the default ones
            read(more, lock, markers, extra)
            if any(name in used for name in more.versions.keys() - found.versions.keys()):
                # Extras often choose among variants of torch, and the first may not suit this machine.
                plain = {name: v if "://" in v else v.partition("+")[0] for name, v in more.versions.items()}
                found.versions = plain | found.versions
                found.extras.append(extra)


def _is_project(package: Table) -> bool:
    return bool({"editable", "virtual"} & package.get("source", {}).keys())


def _read_pylock(found: PackageList, lock: Table, markers: Markers, extra: str) -> None:
    groups = frozenset([*lock.get("default-groups", ()), extra])
    chosen: dict[str, Any] = {**markers, "dependency_groups": groups, "extras": frozenset([extra])}
    for package in lock["packages"]:
        if "marker" in package and not Marker(package["marker"]).evaluate(chosen, context="lock_file"):
            continue
        name, vcs, archive = package["name"], package.get("vcs", {}), package.get("archive", {})
        if "url" in vcs:
            found.add_url(name, f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}", vcs.get("subdirectory"))
        elif "url" in archive:
            found.add_url(name, archive["url"], archive.get("subdirectory"))
        elif vcs or "directory" in package or "version" not in package:
            found.own.append(name)
        else:
            found.add(name, package["version"])


def _read_uv(found: PackageList, lock: Table, markers: Markers, chosen: str) -> None:
    """What `uv sync` installs. The markers are on the edges, so the graph is walked from the project."""
    packages = lock.get("package", [])

    def is_of_this_fork(package: Table) -> bool:
        return any(_holds(marker, markers) for marker in package.get("resolution-markers") or [None])

    roots = list(filter(_is_project, packages)) or list(filter(is_of_this_fork, packages))
    edges = [root | {"extra": [chosen]} for root in roots]
    for root in roots:
        edges += [edge for group in ("dev", chosen) for edge in root.get("dev-dependencies", {}).get(group, ())]
        if chosen in root.get("optional-dependencies", {}):  # as uv spells it where extras conflict
            markers = {**markers, "extra": f"extra-{len(root['name'])}-{root['name']}-{chosen}"}
    seen: set[tuple[int, str]] = set()
    while edges:
        edge = edges.pop()
        for at, package in enumerate(packages):
            is_meant = all(edge[key] == package.get(key) for key in ("name", "version", "source") if key in edge)
            if not (is_meant and _holds(edge.get("marker"), markers)):
                continue
            extras = {"": package.get("dependencies", ()), **package.get("optional-dependencies", {})}
            for extra in ("", *edge.get("extra", ())):
                edges += extras.get(extra, ()) if (at, extra) not in seen else ()
                seen.add((at, extra))
    for package in (packages[at] for at, extra in sorted(seen) if not extra):
        name, source = package["name"], package.get("source", {})
        if "git" in source:
            url = urlsplit(source["git"])
            subdirectory = parse_qs(url.query).get("subdirectory", [""])[0]
            found.add_url(name, f"git+{url.scheme}://{url.netloc}{url.path}@{url.fragment}", subdirectory)
        elif "url" in source:
            found.add_url(name, source["url"], source.get("subdirectory"))
        elif source and "registry" not in source:
            found.own.append(name)
        else:
            found.add(name, package["version"])


def _read_poetry(found: PackageList, lock: Table, markers: Markers, extra: str) -> None:
    packages, markers = lock.get("package", []), {**markers, "extra": extra}
    needs = {canonicalize_name(package["name"]): package.get("dependencies", {}) for package in packages}
    optional = list(map(canonicalize_name, lock.get("extras", {}).get(extra, ())))
    for each in optional:
        optional += set(map(canonicalize_name, needs.get(each, ()))).difference(optional)
    # Before Poetry 2 a package had no marker of its own, only those of the packages that ask for it.
    asked: dict[str, list[str | None]] = {}
    for name, wanted in (each for package in packages for each in package.get("dependencies", {}).items()):
        for each in wanted if isinstance(wanted, list) else [wanted]:
            marker = each.get("markers") if isinstance(each, dict) else None
            asked.setdefault(canonicalize_name(name), []).append(None if "extra" in (marker or "") else marker)
    for package in packages:
        name, own, source = canonicalize_name(package["name"]), package.get("markers"), package.get("source", {})
        conditions = [own.get(group) for group in package["groups"]] if isinstance(own, dict) else [own]
        conditions = conditions if own or "groups" in package else asked.get(name, [None])
        if (package.get("optional") and name not in optional) or not any(
            _holds(marker, markers) for marker in conditions
        ):
            continue
        if source.get("type") == "git":
            found.add_url(name, f"git+{source['url']}@{source['resolved_reference']}", source.get("subdirectory"))
        elif source.get("type") == "url":
            found.add_url(name, source["url"])
        elif source.get("type") in ("directory", "file"):
            found.own.append(name)
        else:
            found.add(name, package["version"])


def _read_venv(found: PackageList) -> None:
    """Nothing in it is run, so it may come from another machine."""
    folders = [*sorted(found.path.glob("lib/python3*/site-packages")), *found.path.glob("Lib/site-packages")]
    if not folders:
        raise UsageError(f"{found.path} is a folder with no site-packages, so it is no venv. {_FORMS}")
    config = found.path / "pyvenv.cfg"
    said = re.search(r"(?m)^version\w* *= *(3\.\d+)", read_text(config, _MAX_BYTES)) if config.exists() else None
    folder = folders[-1].resolve()  # conda links python3.1 to python3.10
    said = said or re.search(r"(3\.\d+)", folder.parent.name)
    found.python = said[1] if said else None
    for each in importlib.metadata.distributions(path=[str(folder)]):
        if "Name" not in each.metadata:
            continue  # what an interrupted install leaves
        name, origin = each.name, json.loads(each.read_text("direct_url.json") or "{}")
        is_from_conda = (each.read_text("INSTALLER") or "").strip() == "conda"
        if vcs := origin.get("vcs_info"):
            found.add_url(name, f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}", origin.get("subdirectory"))
        elif "archive_info" in origin and not origin["url"].startswith("file:"):
            found.add_url(name, origin["url"], origin.get("subdirectory"))
        elif "dir_info" in origin and not is_from_conda:
            found.own.append(name)
        else:
            found.add(name, each.version)
