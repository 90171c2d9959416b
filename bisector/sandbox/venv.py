"""The layout of an environment's folder. It can be moved, and works wherever its interpreter is."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisector.sandbox.runtime import Interpreter

# A plain first line, or the shell trampoline that installers write for long paths.
_SHEBANG = re.compile(rb"\A#!(?:[^\n]*python[^\n]*\n|/bin/sh\n'''exec' [^\n]*\n' '''\n)")


@dataclass(frozen=True)
class Venv:
    root: Path
    interpreter: Interpreter

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def python(self) -> Path:
        return self.bin / "python"

    @cached_property
    def site(self) -> Path:
        return self.root / "lib" / f"python{self.interpreter.version}" / "site-packages"

    def finish(self) -> None:
        """Turn a folder that uv installed into, with whichever Python, into an environment for our interpreter."""
        for library in (self.root / "lib").glob("python*"):
            library.rename(self.site.parent)
        self.site.mkdir(parents=True, exist_ok=True)
        self.bin.mkdir(exist_ok=True)
        for script in self.bin.iterdir():
            _use_python_on_path(script)
        for name in ("python", "python3", f"python{self.interpreter.version}"):
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(self.interpreter.path)
        settings = {
            "home": Path(self.interpreter.path).parent,
            "include-system-site-packages": "false",
            "version": self.interpreter.full_version,
        }
        (self.root / "pyvenv.cfg").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))

    def distributions(self) -> dict[str, str]:
        """Name -> version of what came from an index."""
        folders = (each for each in self.site.glob("*.dist-info") if not (each / "direct_url.json").exists())
        return {name: version for name, _, version in (folder.stem.partition("-") for folder in folders)}


def _use_python_on_path(script: Path) -> None:
    if script.is_symlink() or not script.is_file() or script.stat().st_size > 2**20:
        return
    text, replaced = _SHEBANG.subn(b"#!/usr/bin/env python\n", script.read_bytes())
    if replaced:
        script.unlink()  # it may be a hard link into uv's cache
        script.write_bytes(text)
        script.chmod(0o755)
