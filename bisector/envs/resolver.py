"""Pin packages with uv, holding each at one version across builds and commands wherever it can be."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import pin_line, read_lock
from bisector.envs.uv import Uv, index_options, takes_rocm, target_options
from bisector.envs.workspace import Workspace
from bisector.index import pip_config
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.redaction import without_credentials
from bisector.store import Facts

_NEVER = "python_version < '0'"

_Record = dict[str, dict[str, Any]]
_EMPTY: _Record = {"preferred": {}, "answers": {}}


class Resolver:
    """Resolutions of one family prefer the versions that the family's earlier ones chose."""

    def __init__(self, uv: Uv, layout: CacheLayout, workspace: Workspace, chosen: Facts) -> None:
        self._uv = uv
        self._layout = layout
        self._workspace = workspace
        self._chosen = chosen
        self._lock = threading.Lock()

    def resolve(
        self,
        family: str,
        interpreter: Interpreter,
        wanted: Sequence[str],
        forced: Mapping[str, str | None],
        more_sources: Sequence[str],
        cancel: Cancel,
        held: Mapping[str, str] | None = None,
    ) -> tuple[str, ...]:
        """Pinned lines. `forced` overrides what any package asks for; None leaves a package out. `held` gives way."""
        index = without_credentials(pip_config.index_url())
        question = digest(sorted(wanted), forced, more_sources, index, *([held] if held else []))
        with self._lock:
            record = self._chosen.get(family) or _EMPTY
            if question not in record["answers"]:
                liked = record["preferred"] | {name: pin_line(name, version) for name, version in (held or {}).items()}
                lock = self._compile(interpreter, wanted, forced, more_sources, liked, cancel)
                # An experiment's versions are nobody's preference.
                preferred = {} if any(forced.values()) else lock
                record = self._chosen.update(family, lambda old: _merged(old or _EMPTY, preferred, question, lock))
        return tuple(record["answers"][question])

    def _compile(
        self,
        interpreter: Interpreter,
        wanted: Sequence[str],
        forced: Mapping[str, str | None],
        more_sources: Sequence[str],
        preferred: Mapping[str, str],
        cancel: Cancel,
    ) -> dict[str, str]:
        overrides = [pin_line(name, version) if version else f"{name} ; {_NEVER}" for name, version in forced.items()]
        with self._workspace.folder() as folder:
            (folder / "wanted.in").write_text(index_options(more_sources) + "\n".join(wanted))
            (folder / "overrides.txt").write_text("\n".join(overrides))
            # uv keeps the versions in an existing output file wherever they fit.
            (folder / "lock.txt").write_text("\n".join(line for line in preferred.values() if "==" in line))
            arguments = [
                *("pip", "compile", (folder / "wanted.in").as_posix(), "--output-file", str(folder / "lock.txt")),
                *("--override", (folder / "overrides.txt").as_uri(), "--no-header", "--no-annotate", "--quiet"),
                *target_options(interpreter, with_rocm=takes_rocm(wanted, more_sources)),
            ]
            self._uv.run(arguments, self._layout.shared_uv, cancel)
            return read_lock((folder / "lock.txt").read_text())


def _merged(record: _Record, preferred: dict[str, str], question: str, lock: dict[str, str]) -> _Record:
    """What is there already wins: another process may have got in first."""
    return {
        "preferred": preferred | record["preferred"],
        "answers": {question: sorted(lock.values())} | record["answers"],
    }
