"""What a project says that it needs: in pyproject.toml, setup.cfg, setup.py and requirements files. None is run."""

import ast
import configparser
import os
import re
import tomllib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from bisector.model.errors import UsageError
from bisector.model.redaction import without_credentials
from bisector.repro.encoding import read_text
from bisector.repro.files import anchored, exists
from bisector.repro.requirements_file import name_of, requirement_lines
from bisector.repro.values import quoted

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MAX_BYTES = 2**22
_FOR_TESTS = re.compile(r"(unit-?)?test(s|ing)?|pytest")
_FOR_DEVELOPERS = re.compile(r"dev(el(op(ment)?)?)?")
_FOR_TOOLS = re.compile(r"dev\w*|docs?|lint\w*|quality|style|typing|notebooks?|all")

Table = dict[str, Any]


@dataclass
class Declared:
    folder: Path
    name: str | None = None
    required: list[Requirement] = field(default_factory=list)
    extras: dict[str, list[Requirement]] = field(default_factory=dict)
    groups: dict[str, list[Requirement]] = field(default_factory=dict)  # also requirements-NAME.txt
    local: list[tuple[Path, frozenset[str]]] = field(default_factory=list)  # other projects, with their extras
    paths: dict[str, Path] = field(default_factory=dict)  # the requirements that are folders, by name
    requires_python: str = ""
    build_requires: list[str] | None = None  # None: it is not a package, and is not installed
    files: list[str] = field(default_factory=list)  # those that named a requirement

    @property
    def for_tests(self) -> list[str]:
        """The extras and groups that tests need. `dev` holds much else, and so is second best."""
        names = sorted({*self.extras, *self.groups})
        return list(filter(_FOR_TESTS.fullmatch, names)) or list(filter(_FOR_DEVELOPERS.fullmatch, names))

    @property
    def optional(self) -> list[Requirement]:
        """What the project's own code may use where it is installed."""
        return [each for name, extra in self.extras.items() if not _FOR_TOOLS.fullmatch(name) for each in extra]

    def wanted(self, extras: Collection[str]) -> list[Requirement]:
        """With these extras and groups, and those that they name through the project's own name."""
        found, pending, seen = list(self.required), list(extras), set()
        pending += [extra for each in found if name_of(each) == self.name for extra in each.extras]
        while pending:
            if (name := canonicalize_name(pending.pop())) not in seen:
                seen.add(name)
                found += (more := [*self.extras.get(name, ()), *self.groups.get(name, ())])
                pending += [extra for each in more if name_of(each) == self.name for extra in each.extras]
        return [each for each in found if name_of(each) != self.name]


def read_declared(folder: Path) -> Declared:
    found = Declared(folder)
    readers = (_read_pyproject, _read_setup_py, _read_setup_cfg)
    for path, read in zip((folder / name for name in BUILD_FILES), readers, strict=True):
        if path.is_file():
            try:
                read(found, path, read_text(path, _MAX_BYTES))
            except (ValueError, TypeError, AttributeError, KeyError, configparser.Error) as error:
                raise UsageError(f"{path} cannot be read: {str(error).splitlines()[0]}. Correct it.") from None
    for group, path in _requirements_files(folder):
        target = found.groups.setdefault(group, []) if group else found.required
        target += _read_requirements(found, path)
    return found


def _parsed(found: Declared, path: Path, lines: Iterable[str], place: str = "") -> list[Requirement]:
    parsed = []
    for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
        try:
            parsed.append(Requirement(line))
        except InvalidRequirement:
            raise UsageError(
                f"{path}{place}: {quoted(without_credentials(line))} is not a requirement. Write it like "
                "numpy>=1.24, or like name @ git+URL."
            ) from None
    if parsed and (name := os.path.relpath(path, found.folder)) not in found.files:
        found.files.append(name)
    return parsed


def _read_pyproject(found: Declared, path: Path, text: str) -> None:
    document = tomllib.loads(text)
    project, tool = document.get("project", {}), document.get("tool", {})
    uv, poetry = tool.get("uv", {}), tool.get("poetry", {})
    name = project.get("name") or poetry.get("name")
    found.name = name and canonicalize_name(name)
    found.requires_python = project.get("requires-python", "")
    found.required += _parsed(found, path, project.get("dependencies", ()))
    for extra, lines in project.get("optional-dependencies", {}).items():
        found.extras[canonicalize_name(extra)] = _parsed(found, path, lines)
    groups = document.get("dependency-groups", {})
    lists = {group: list(_group(groups, group, ())) for group in groups}
    lists = tool.get("pdm", {}).get("dev-dependencies", {}) | lists
    if "dev-dependencies" in uv:
        lists["dev"] = [*lists.get("dev", ()), *uv["dev-dependencies"]]
    for group, lines in lists.items():
        found.groups[canonicalize_name(group)] = _parsed(found, path, (each for each in lines if each[:1] != "-"))
    listed = tool.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    for file in [listed] if isinstance(listed, str) else listed:
        found.required += _read_requirements(found, found.folder / file)
    _read_poetry(found, path, poetry)
    _apply_uv_sources(found, uv)
    is_package = name and ("build-system" in document or uv.get("package") or project.get("scripts"))
    if uv.get("package", True) and poetry.get("package-mode", True) and (is_package or _has_setup_py(found.folder)):
        found.build_requires = list(document.get("build-system", {}).get("requires", ["setuptools"]))
    elif "build-system" in document and not name and exists(found.folder / "setup.cfg"):
        found.build_requires = list(document["build-system"].get("requires", ()))


def _has_setup_py(folder: Path) -> bool:
    """Some folders have a setup.py that fetches data."""
    path = folder / "setup.py"
    return path.is_file() and bool(re.search("setuptools|distutils|skbuild", read_text(path, _MAX_BYTES)))


def _group(groups: Table, name: str, including: tuple[str, ...]) -> Iterator[str]:
    entries = next((each for key, each in groups.items() if canonicalize_name(key) == canonicalize_name(name)), ())
    for entry in () if name in including else entries:
        yield from [entry] if isinstance(entry, str) else _group(groups, entry["include-group"], (*including, name))


def _apply_uv_sources(found: Declared, uv: Table) -> None:
    globs = uv.get("workspace", {}).get("members", ())
    members = [each for pattern in globs for each in found.folder.glob(pattern) if each != found.folder]
    everything = [
        *found.required,
        *(each for lists in (found.extras, found.groups) for e in lists.values() for each in e),
    ]
    for name, source in uv.get("sources", {}).items():
        name, source = canonicalize_name(name), source if isinstance(source, dict) else {}
        if source.get("workspace"):
            found.paths.update((name, each) for each in members if each.is_dir() and read_declared(each).name == name)
        elif url := _source_url(found, name, source):
            for requirement in (each for each in everything if name_of(each) == name):
                requirement.url, requirement.specifier = url, type(requirement.specifier)()


def _source_url(found: Declared, name: str, source: Table) -> str | None:
    """Of a source as uv and Poetry write it. A folder is noted instead."""
    if "git" in source:
        revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"git+{source['git'].removeprefix('git+')}{revision}{inside}"
    if "path" in source and (path := anchored(source["path"], found.folder)).is_dir():
        found.paths[name] = path
    elif "path" in source:
        return path.as_uri()
    return source.get("url")


def _read_poetry(found: Declared, path: Path, poetry: Table) -> None:
    def read(table: Table, *, optional: bool) -> list[Requirement]:
        lines = []
        for name, given in table.items():
            spec = given if isinstance(given, dict) else {"version": given if isinstance(given, str) else "*"}
            if name != "python" and spec.get("optional", False) == optional:
                url = _source_url(found, canonicalize_name(name), spec)
                versions = f" @ {url} " if url else _poetry_versions(spec.get("version", "*"))
                marker = f"; {spec['markers']}" if "markers" in spec else ""
                lines.append(f"{name}[{','.join(spec.get('extras', ()))}]{versions}{marker}")
        return _parsed(found, path, lines)

    found.required += read(poetry.get("dependencies", {}), optional=False)
    optional = read(poetry.get("dependencies", {}), optional=True)
    for extra, names in poetry.get("extras", {}).items():
        wanted = set(map(canonicalize_name, names))
        found.extras[canonicalize_name(extra)] = [each for each in optional if name_of(each) in wanted]
    groups = {group: table.get("dependencies", {}) for group, table in poetry.get("group", {}).items()}
    for group, table in ({"dev": poetry["dev-dependencies"]} if "dev-dependencies" in poetry else groups).items():
        found.groups.setdefault(canonicalize_name(group), []).extend(read(table, optional=False))


def _poetry_versions(written: str) -> str:
    """Poetry's ^ and ~ as plain bounds. Alternatives are left to the lock file."""
    bounds = []
    for sign, version in () if "|" in written else re.findall(r"([<>=!~^]*)\s*(\d[\w.*+]*)", written):
        numbers = [int(number) for number in re.findall(r"\d+", version)[:3]]
        first_above_zero = next((at for at, number in enumerate(numbers) if number), len(numbers) - 1)
        at = first_above_zero if sign == "^" else min(1, len(numbers) - 1)
        above = ".".join(map(str, [*numbers[:at], numbers[at] + 1]))
        bounds += (
            [f">={version}", f"<{above}"] if sign in ("^", "~") else [(sign if sign.strip("=") else "==") + version]
        )
    return ",".join(bounds)


def _read_setup_py(found: Declared, path: Path, text: str) -> None:
    """Only what it writes out. The packages that it computes are found through the user's environment."""
    if not _has_setup_py(found.folder):
        return
    if not exists(found.folder / "pyproject.toml"):
        found.build_requires = ["setuptools"]
    if found.build_requires is not None and re.search(r"(?m)^\s*(import|from) torch\b", text):
        found.build_requires.append("torch")
    given: Table = {}
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
        nodes = list(ast.walk(ast.parse(text)))
        values = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
        calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")]
        for keyword in (keyword for call in calls for keyword in call.keywords):
            with suppress(ValueError, TypeError):
                given[str(keyword.arg)] = ast.literal_eval(values.get(ast.unparse(keyword.value), keyword.value))
    _take_setup(found, path, given)


def _read_setup_cfg(found: Declared, path: Path, text: str) -> None:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read_string(text)
    sections = {
        name: {k: v for k, v in section.items() if not v.startswith("file:")} for name, section in config.items()
    }
    extras = {"extras_require": sections.get("options.extras_require", {})}
    _take_setup(found, path, sections.get("metadata", {}) | sections.get("options", {}) | extras)


def _take_setup(found: Declared, path: Path, given: Table) -> None:
    def read(lines: str | Iterable[str]) -> list[Requirement]:
        return _parsed(found, path, lines.splitlines() if isinstance(lines, str) else lines)

    found.name = found.name or (canonicalize_name(given["name"]) if "name" in given else None)
    found.requires_python = found.requires_python or given.get("python_requires", "")
    found.required += read(given.get("install_requires", ()))
    tests = {"test": given["tests_require"]} if "tests_require" in given else {}
    for extra, lines in [*given.get("extras_require", {}).items(), *tests.items()]:
        found.extras.setdefault(canonicalize_name(extra), []).extend(read(lines))


def _requirements_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """With the group that its name says, which is empty for the main one."""
    for pattern in ("*requirements*.txt", "requirements/*.txt", "test*/requirements.txt"):
        for path in sorted(filter(Path.is_file, folder.glob(pattern))):
            words = canonicalize_name(path.relative_to(folder).with_suffix("").as_posix().replace("/", "-"))
            group = words.replace("requirements", "").strip("-")
            if group in ("", "base", "common", "main", "runtime"):
                yield "", path
            elif _FOR_TESTS.fullmatch(group) or _FOR_DEVELOPERS.fullmatch(group):
                yield group, path


def _read_requirements(found: Declared, file: Path) -> list[Requirement]:
    """pip's options are passed over: this machine's own settings say where packages come from."""
    requirements = []
    for path, number, text, _ in requirement_lines(file, _MAX_BYTES):
        line = re.sub(r"^(-e ?|--editable[ =])", "", text)
        if local := re.fullmatch(r"((?:\.|/|[\w.-]+/)[^\[]*)(?:\[(.*)])?", line.removeprefix("file:")):
            extras = frozenset(re.findall(r"[\w.-]+", local[2] or ""))
            if (place := anchored(local[1], found.folder)).is_dir():
                found.local.append((place, extras))
            else:
                requirements += _parsed(found, path, [_named(place.as_uri())], f":{number}")
        elif not line.startswith("-"):
            requirements += _parsed(found, path, [_named(line)], f":{number}")
    return requirements


def _named(line: str) -> str:
    """pip also takes a bare URL."""
    if not re.match(r"[\w+]+://", line):
        return line
    egg, last = (
        re.search(r"egg=([\w.\[\],-]+)", line),
        unquote(urlsplit(line).path).partition("@")[0].rpartition("/")[2],
    )
    name = egg[1] if egg else last.partition("-")[0] if last.endswith(".whl") else last.removesuffix(".git")
    return f"{name} @ {line}"
