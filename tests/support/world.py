"""A small world to run the real command in: stand-in indexes, a home, and repro files."""

import datetime as dt
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.wheels import write_torch, write_wheel

BUG = "raise RuntimeError('the storage is not resizable')"
OTHER_BUG = "raise KeyError('something else')"
BROKEN = {"torch/__init__.py": "import torch._not_built\n"}
SCRIPT = "import torch\ntorch.work()\n"


def day(number):
    """The stand-in nightlies count from 1 January 2025, which is day 1."""
    return dt.date(2025, 1, 1) + dt.timedelta(days=number - 1)


def nightly_version(number, base="2.7.0", variant="cpu"):
    return f"{base}.dev{day(number):%Y%m%d}+{variant}"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def boundary(self):
        return tuple(side and side["version"] for side in (self.json["before"], self.json["after"]))


class World:
    command = (sys.executable, "-m", "bisector")

    def __init__(self, root):
        self._started = []
        self.root = Path(root)
        self.home = self.root / "home"
        self.nightly_dir = self.root / "nightlies"
        self.release_dir = self.root / "releases"
        self.package_dir = self.root / "packages"
        self.nightly_dir.mkdir()
        self.release_dir.mkdir()
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("BISECT_", "PIP_", "UV_", "GITHUB_", "GH_"))
        }
        self.variables = {
            **{name: value for name, value in inherited.items() if name != "PYTHONDONTWRITEBYTECODE"},
            "BISECT_HOME": str(self.home),
            "BISECT_NIGHTLY_INDEX": str(self.nightly_dir),
            "BISECT_RELEASE_INDEX": str(self.release_dir),
            "BISECT_PYTORCH_REPO": "none",
            "BISECT_RUNTIME": "local",
            "CUDA_VISIBLE_DEVICES": "",
            "GITHUB_API_URL": "http://127.0.0.1:9",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.package_dir.as_uri(),
            "UV_PYTHON_DOWNLOADS": "never",
            "XDG_CONFIG_HOME": str(self.root / "config"),
        }
        for project, version in [
            ("numpy", "1.26.4"),
            ("numpy", "2.2.0"),
            ("setuptools", "69.5.1"),
            ("packaging", "24"),
        ]:
            self.package(project, version)

    def package(self, project, version, files=None, **options):
        """Publish on the stand-in package index."""
        folder = self.package_dir / project
        files = files or {f"{project.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}
        return self.listed(write_wheel(folder, project, version, files, **options))

    def nightly(self, number, work="pass", *, base="2.7.0", variant="cpu", **options):
        return write_torch(self.nightly_dir, nightly_version(number, base, variant), work, **options)

    def nightlies(self, count, first_bad, **options):
        for number in range(1, count + 1):
            self.nightly(number, BUG if number >= first_bad else "pass", **options)

    def release(self, version, work="pass", **options):
        return write_torch(self.release_dir, version, work, **options)

    def repro(self, source=SCRIPT, *, stem="repro", **keys):
        """`good` and `bad` may be numbers of days. The launcher is `python` unless `nproc` or `launcher` is given."""
        keys = {name: str(day(v)) if name in ("good", "bad") and isinstance(v, int) else v for name, v in keys.items()}
        (self.root / f"{stem}.py").write_text(source)
        if not {"command", "stages", "code"} & set(keys):
            keys = {"script": f"{stem}.py", **keys}
        if not {"command", "nproc"} & set(keys):
            keys = {"launcher": "python", **keys}
        path = self.root / f"{stem}.yaml"
        path.write_text(yaml.safe_dump(keys))
        return path

    def enter(self, monkeypatch):
        """For `bisector.run` in the test's own process."""
        for name in set(os.environ) - set(self.variables):
            monkeypatch.delenv(name)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def start(self, *arguments, **variables):
        process = subprocess.Popen(
            [*self.command, *map(str, arguments)],
            env={name: str(value) for name, value in {**self.variables, **variables}.items() if value is not None},
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def close(self):
        """What a failed test left running would hold GPUs that the next one waits for."""
        for process in self._started:
            process.kill()
            process.wait()

    def bisect(self, *arguments, **variables):
        return finish(self.start(*arguments, **variables))

    def run(self, repro, *arguments, **variables):
        """`bisect run --json`, to the date and with one confirmation, unless the arguments say otherwise."""
        return self.bisect("run", repro, "--json", "--depth", "nightly", "--confirm", 1, *arguments, **variables)

    @staticmethod
    def listed(wheel):
        hashes = {each.name: hashlib.sha256(each.read_bytes()).hexdigest() for each in wheel.parent.glob("*.whl")}
        links = "".join(f'<a href="{name}#sha256={sha256}">{name}</a>\n' for name, sha256 in sorted(hashes.items()))
        (wheel.parent / "index.html").write_text(f"<html><body>{links}</body></html>")
        return wheel


def finish(process):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode != 4, err
    return Outcome(process.returncode, out, err)
