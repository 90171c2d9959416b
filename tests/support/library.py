"""A small library beside torch: its git history, and the stand-in wheels that are built from it."""

from tests.support.commits import Upstream, git
from tests.support.world import day

SCRIPT = "import torch, shapes\nshapes.area()\n"
FAIL = "raise ValueError('the polygon has no corners')"


def area(*lines):
    return {"shapes/core.py": "def area():\n" + "".join(f"    {line}\n" for line in lines)}


class Library(Upstream):
    """`shapes`, under `folder` in its repository. Its build writes the version into __init__.py."""

    def __init__(self, world, folder="", name="shapes", files=None):
        self.world, self.prefix, self.name = world, folder, name
        self.folder = world.root / "shapes-repository"
        self.url, self.files, self.landed = self.folder.as_uri(), {}, 0
        git(world.root, "init", "--quiet", "--initial-branch=main", self.folder)
        git(self.folder, "config", "uploadpack.allowFilter", "true")
        start = {"shapes/__init__.py": "__version__ = '0'\nfrom shapes.core import area\n", **area("pass")}
        self.change("Start", start | (files or {}))

    def change(self, title, files, body=""):
        return self.land(title, {self.prefix + path: text for path, text in files.items()}, body)

    def routine(self, count=1):
        for _ in range(count):
            self.change("Tidy up", {f"shapes/part{self.landed % 3}.py": f"LIMIT = {self.landed}\n"})

    def publish(self, version, generated=None, **options):
        start = f"{self.prefix}shapes/"
        files = {path.removeprefix(self.prefix): text for path, text in self.files.items() if path.startswith(start)}
        files["shapes/__init__.py"] = files["shapes/__init__.py"].replace("'0'", repr(version))
        self.world.package(self.name, version, files | (generated or {}), **{"requires": ["torch"], **options})
        return self.head

    def nightly(self, number, **options):
        return self.publish(f"1.0.0.dev{day(number):%Y%m%d}", **options)

    def bisect(self, *arguments, source=None, script=SCRIPT, **keys):
        repro = self.world.repro(script, package=self.name, **keys)
        outcome = self.world.run(repro, "--depth", "commit", "--repository", source or self.folder, *arguments)
        assert (outcome.code, outcome.json["status"]) == (0, "found"), outcome.err
        return outcome.json
