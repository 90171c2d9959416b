"""A small git history shaped like PyTorch's, and the stand-in wheels that are built from it."""

import os
import subprocess

from tests.support.world import day

NATIVE = "aten/src/ATen/Kernel.cpp"
FAIL = "raise RuntimeError('the storage is not resizable')"


def core(*lines):
    """A torch/core.py whose work() runs these lines. `kernel` is the text of the wheel's one binary."""
    head = "import pathlib\nkernel = (pathlib.Path(__file__).parent / 'lib/libtorch_cpu.so').read_text()\ndef work():\n"
    return {"torch/core.py": head + "".join(f"    {line}\n" for line in lines)}


def git(folder, *arguments, stdin=""):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    identity = ["-c", "user.name=Test Author", "-c", "user.email=author@example.invalid"]
    done = subprocess.run(
        ["git", *identity, *map(str, arguments)],
        cwd=folder,
        env=variables | {"GIT_CONFIG_GLOBAL": os.devnull},
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Upstream:
    def __init__(self, world, files=None):
        self.world = world
        self.folder = world.root / "pytorch"
        self.url = self.folder.as_uri()
        self.files = {}
        self.landed = 0
        git(world.root, "init", "--quiet", "--initial-branch=main", self.folder)
        git(self.folder, "config", "uploadpack.allowFilter", "true")
        self.land("Start", {**core("pass"), NATIVE: "sound", **(files or {})})

    def land(self, title, files, body=""):
        """None deletes a file. Returns the commit's hash."""
        self.landed += 1
        message = f"{title}\n\n{body}" if body else f"{title} (#{100 + self.landed})"
        stream = f"commit refs/heads/main\ncommitter Test Author <author@example.invalid> {self.landed} +0000\n"
        stream += _data(message) + (f"from {self.head}\n" if self.files else "")
        for path, text in files.items():
            stream += f"D {path}\n" if text is None else f"M 100644 inline {path}\n{_data(text)}"
        git(self.folder, "fast-import", "--quiet", "--force", stdin=stream)
        self.files = {path: text for path, text in (self.files | files).items() if text is not None}
        self.head = (self.folder / ".git/refs/heads/main").read_text().strip()
        return self.head

    def routine(self, count=1):
        for _ in range(count):
            self.land("Tidy up", {f"torch/utils/part{self.landed % 3}.py": f"LIMIT = {self.landed}\n"})

    def revert(self, sha, files):
        title = git(self.folder, "log", "-1", "--format=%s", sha)
        return self.land(f'Revert "{title}"', files, f"This reverts commit {sha}.")

    def cut(self, number):
        """The commit on the nightly branch for this day."""
        subject = f"{day(number)} nightly release ({self.head})"
        sha = git(self.folder, "commit-tree", f"{self.head}^{{tree}}", "-m", subject)
        git(self.folder, "update-ref", f"refs/heads/nightly-{number}", sha)
        return sha

    def nightly(self, number, generated=None, **options):
        """Build the head. Returns its hash."""
        options = {"git_version": self.cut(number), **options}
        self.world.nightly(number, files=self.built() | (generated or {}), **options)
        return self.head

    def release(self, version):
        self.world.release(version, files=self.built(), git_version=self.head)
        return self.head

    def built(self):
        shipped = {path: text for path, text in self.files.items() if path.startswith(("torch/", "torchgen/"))}
        return shipped | {"torch/lib/libtorch_cpu.so": self.files[NATIVE]}

    def bisect(self, *arguments, source=None, **keys):
        """The result of the real command, from day 1 to day 2 unless `keys` say otherwise."""
        repro = self.world.repro(**{"good": 1, "bad": 2, **keys})
        outcome = self.world.run(repro, "--depth", "commit", "--pytorch-repo", source or self.folder, *arguments)
        assert (outcome.code, outcome.json["status"]) == (0, "found"), outcome.err
        return outcome.json


def _data(text):
    return f"data {len(text.encode())}\n{text}\n"
