"""Make a commit's wheel inside the runtime, in a lasting work tree, and remember it."""

import dataclasses
import hashlib
import json
import re
import time
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from bisector.envs.installer import Installer
from bisector.envs.lock import Lock, applicable
from bisector.envs.pruning import Pruner, disk_usage
from bisector.envs.resolver import Resolver
from bisector.envs.venv import Venv
from bisector.envs.workspace import Workspace, remove_tree
from bisector.git.checkout import Checkout
from bisector.index.contents import read_facts
from bisector.index.indexes import Index
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError, UnusableBuildError, says_disk_full
from bisector.projects.torch.building import build_variables
from bisector.repro import Repro
from bisector.runner.launch import Job, Launcher
from bisector.runner.network import network_access
from bisector.runner.runtimes import Confinement
from bisector.store import Facts
from bisector.store.locks import file_lock

_PATIENCE = 12 * 3600.0
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_HAS_COMPILER = 'for each in "${CC%% *}" "${CXX%% *}" cc c++ gcc g++ clang; do command -v "$each" && exit; done; exit 1'
# setuptools keeps an extension whose headers alone have changed, and ships files that have since been deleted.
_NEVER_REUSED = ("build/lib.*", "build/bdist.*")
_WHEELS = ("*.whl", "dist/*.whl")


@dataclass(frozen=True)
class BuildTools:
    """What builds use of the home and the runtime."""

    launcher: Launcher
    workspace: Workspace
    installer: Installer
    resolver: Resolver
    wheels: WheelCache
    pruner: Pruner
    known: Facts


@dataclass(frozen=True)
class Built:
    wheel: Wheel | None  # None: the commit does not build
    log: str = ""
    seconds: float | None = None  # None: it is from the cache


class _BuildFailedError(Exception):
    """The message is the log."""


class _BuiltWheels(Index):
    """Under a name of their own, so that no index's listing takes them for its wheels."""

    name = "built from source"


class WheelBuilder:
    def __init__(
        self, tools: BuildTools, repro: Repro, cancel: Cancel, fresh: bool, source: str, like: Lock, variant: str
    ) -> None:
        """`like` is a published build's lock, whose interpreter and torch the builds get. `fresh` retries failures."""
        self._tools = tools
        self._repro = repro
        self._source = source
        self._like = like
        self._cancel = cancel
        self._fresh = fresh
        self._command = repro.build if isinstance(repro.build, str) else None
        is_torch = like.package == "torch"
        self._variables = (build_variables(variant) if is_torch else {}) | dict(repro.env)
        self._torch = dataclasses.replace(like, wheels=like.wheels[1:]) if like.torch and not is_torch else None
        torch = like.torch.sha256 if like.torch and not is_torch else None
        self._terms = digest(like.package, like.interpreter.identity, torch, self._command, self._variables)
        self._root = tools.wheels.layout.sources / digest(source, like.interpreter.identity)[:12]
        self._tree = self._root / "tree"
        self._venv = Venv(self._root / "venv", like.interpreter)
        self._failures: dict[str, str] = {}
        self.has_built = False  # whether any commit is known to build here

    def build(self, sha: str, leases: ExitStack) -> Built:
        """The wheel stays in the cache for as long as `leases` is open. May raise RepositoryError."""
        built = self._remembered(sha, leases)
        if built is None:
            with file_lock(self._root.with_suffix(".lock"), self._cancel):
                built = self._remembered(sha, leases) or self._build(sha, leases)
        self.has_built |= built.wheel is not None
        # Until some commit has built, a failure may be the machine's.
        while self.has_built and self._failures:
            failed, log = self._failures.popitem()
            self._tools.known.put(digest(self._terms, failed), {"log": log})
        return built

    def _remembered(self, sha: str, leases: ExitStack) -> Built | None:
        record, wheels = self._tools.known.get(digest(self._terms, sha)) or {}, self._tools.wheels
        if "wheel" in record:
            wheel = Wheel(**record["wheel"])
            leases.enter_context(wheels.layout.lease(str(wheel.sha256), self._cancel))
            return Built(wheel) if wheels.has(wheel) else None
        return Built(None, record["log"]) if record and not self._fresh else None

    def _build(self, sha: str, leases: ExitStack) -> Built:
        size = disk_usage(self._root)
        built = self._attempt(sha, leases)
        self._tools.pruner.make_room(max(disk_usage(self._root) - size, 0))  # a failed build leaves its tree too
        return built

    def _attempt(self, sha: str, leases: ExitStack) -> Built:
        started = time.monotonic()
        self._check_out(sha)
        with self._tools.workspace.folder() as out:
            try:
                wheel = self._keep(self._make_wheel(out), out, leases)
            except UnusableBuildError as error:  # an index may yet gain what it lacks, so this is not remembered
                return Built(None, f"What the build requires cannot be installed: {error}", time.monotonic() - started)
            except _BuildFailedError as error:
                self._check_machine(str(error), out)
                self._failures[sha] = str(error)
                return Built(None, str(error), time.monotonic() - started)
        self._tools.known.put(digest(self._terms, sha), {"wheel": dataclasses.asdict(wheel)})
        return Built(wheel, seconds=time.monotonic() - started)

    def _check_out(self, sha: str) -> None:
        terms = self._root / "terms"
        if not terms.exists() or terms.read_text() != self._terms:  # its objects were compiled in another way
            for folder in (self._tree, self._venv.root):
                remove_tree(folder)
            self._venv.finish()
            terms.write_text(self._terms)
        for stale in [path for pattern in (*_NEVER_REUSED, *_WHEELS) for path in self._in_tree(pattern)]:
            remove_tree(stale) if stale.is_dir() else stale.unlink()
        Checkout(self._tree, self._root / "git", self._cancel).move_to(self._source, sha)

    def _make_wheel(self, out: Path) -> str:
        """Returns the log."""
        requires, backend = _build_system(self._tree)
        if self._command:
            named = re.findall(r"(?<!\S)pip(?=3?\s)|(?<=-m )build\b", self._command)
            environments = self._environments([*requires, *named, *self._repro.requirements])
            return self._run(["/bin/sh", "-ec", self._command], environments, out)
        hook = ["python", str(self._tools.launcher.agent / "backend.py")]
        self._run([*hook, "requires", str(out), *backend], self._environments(requires), out)
        requires += json.loads((out / "requires.json").read_text())
        return self._run([*hook, "wheel", str(out), *backend], self._environments(requires), out)

    def _environments(self, requires: Sequence[str]) -> list[Venv]:
        """The build's own, which it may write to, and those that it sees: what it requires, then the held torch."""
        tools, like = self._tools, self._like
        wanted = list(map(str, applicable(requires, like.interpreter, from_wheel=False)))
        left_out: dict[str, str | None] = dict.fromkeys(["torch", like.package, *like.companion_names])
        family = digest("source builds", self._root.name)
        pins = tools.resolver.resolve(family, like.interpreter, wanted, left_out, (), self._cancel) if wanted else ()
        required = Venv(self._root / "required" / digest(pins)[:12], like.interpreter)
        if not (required.root / "pyvenv.cfg").exists():
            remove_tree(required.root)
            tools.installer.install_pins(dataclasses.replace(like, pins=pins), required.root, self._cancel)
            required.finish()
        seen = [required, *([tools.installer.ensure(self._torch, self._cancel)] if self._torch else [])]
        links = self._venv.site / "base.pth"
        links.unlink(missing_ok=True)
        links.write_text("".join(f"import site; site.addsitedir({str(each.site)!r})\n" for each in seen))
        return [self._venv, *seen]

    def _run(self, argv: list[str], environments: Sequence[Venv], out: Path) -> str:
        with self._tools.workspace.folder() as folder:
            plain, secret = network_access(folder)
            own = {
                "VIRTUAL_ENV": str(self._venv.root),
                "CMAKE_PREFIX_PATH": ":".join(str(each.root) for each in environments),
                "WHEEL_DIR": str(out),
            }
            job = Job(
                self._like.interpreter,
                argv,
                self._tree,
                _PATIENCE,
                Confinement(
                    readable=(self._root / "git", folder, *(each.root for each in environments[1:])),
                    writable=(self._tree, self._venv.root, out),
                    mounts=tuple((mount.source, mount.target) for mount in self._repro.mounts),
                    secrets=secret,
                    network=True,
                ),
                path=[each.bin for each in environments],
                variables={**plain, **own, **self._variables},
                aliases={str(self._tree): "/source", **{str(each.root): "/venv" for each in environments}},
            )
            output = self._tools.launcher.run(job, self._cancel).output
        if output.exit_code != 0:
            raise _BuildFailedError(f"{output.main_log}\nThe build ended with exit code {output.exit_code}.")
        return output.main_log

    def _keep(self, log: str, out: Path, leases: ExitStack) -> Wheel:
        made = [*out.glob("*.whl"), *(path for pattern in _WHEELS for path in self._in_tree(pattern))]
        path = next((each for each in made if canonicalize_name(each.name.split("-")[0]) == self._like.package), None)
        if path is None:
            raise _BuildFailedError(f"{log}\nThe build left no wheel of {self._like.package} in $WHEEL_DIR or dist/.")
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            size = read_facts(path, path.name, sha256).size
        except ValueError as error:
            raise _BuildFailedError(f"{log}\nThe build made {path.name}, but {error}.") from None
        wheel = Wheel(path.name, path.as_uri(), sha256, size)
        self._tools.wheels.fetch(wheel, _BuiltWheels(), self._cancel, leases)
        return wheel

    def _check_machine(self, log: str, out: Path) -> None:
        """Raises where no commit could have been built."""
        if says_disk_full(log):
            raise MachineError.disk_full(self._root)
        try:
            self._run(["/bin/sh", "-c", _HAS_COMPILER], [self._venv], out)
        except _BuildFailedError:
            image = self._like.interpreter.image
            remedy = f"the image {image} has no compiler. Give one that has with --image"
            raise MachineError(
                (remedy if image else "this machine has no compiler on PATH. Install gcc and g++, or clang") + "."
            ) from None

    def _in_tree(self, pattern: str) -> list[Path]:
        """A build may leave links that lead out of it."""
        return [path for path in self._tree.glob(pattern) if path.resolve().is_relative_to(self._tree.resolve())]


def _build_system(tree: Path) -> tuple[list[str], list[str]]:
    """What the build requires; and its backend, with the folders in which that lies."""
    file = tree / "pyproject.toml"
    try:
        table = tomllib.loads(file.read_text("utf-8-sig")).get("build-system", {}) if file.exists() else {}
    except ValueError as error:
        raise _BuildFailedError(f"pyproject.toml cannot be read: {error}") from None
    backend = [table.get("build-backend", _LEGACY_BACKEND), *table.get("backend-path", [])]
    return list(table.get("requires", ["setuptools"])), backend
