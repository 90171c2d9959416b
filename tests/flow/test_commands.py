"""The smaller commands, and the command as it is installed."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.github_standin import running_standin
from tests.support.real_torch import REPROS
from tests.support.world import BUG, day, nightly_version


def test_builds_lists_a_window_or_everything(world):
    world.nightlies(4, first_bad=9)
    world.release("2.9.0")
    world.release("2.10.0")

    def versions(*arguments):
        return [build["version"] for build in world.bisect("builds", "--json", *arguments).json["builds"]]

    assert versions() == [nightly_version(number) for number in range(1, 5)]
    assert versions("--good", day(3)) == versions(f"{day(3)}..") == [nightly_version(3), nightly_version(4)]
    assert versions("--releases") == ["2.9.0", "2.10.0"]


def test_doctor_fails_only_when_nothing_could_run(world):
    well = world.bisect("doctor", "--json", BISECT_NIGHTLY_INDEX="http://127.0.0.1:9/whl")
    states = {check["name"]: check["state"] for check in well.json["checks"]}
    assert (well.code, states["runtime"], states["nightlies"]) == (0, "ok", "warning")
    assert world.bisect("doctor", "--runtime", "docker", DOCKER_HOST=f"unix://{world.root}/no.sock").code == 3


def test_a_flag_beats_a_variable_which_beats_the_config_file(world):
    config = world.root / "config/torch-bisector/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('cache-size = "1g"')

    def limit(*arguments, **variables):
        return world.bisect("cache", "--json", *arguments, **variables).json["limit"] // 2**30

    assert (limit(), limit(BISECT_CACHE_SIZE="2g"), limit("--cache-size", "3g", BISECT_CACHE_SIZE="2g")) == (1, 2, 3)
    config.write_text('cache-sise = "1g"')
    refused = world.bisect("cache", "--json")
    assert (refused.code, "cache_size" in refused.json["error"]) == (2, True)


def test_the_template_runs(world):
    world.nightly(1)
    assert world.bisect("init", "mine").code == 0
    assert world.bisect("try", "mine/repro.yaml", "latest").code == 0


def test_a_posted_result_says_what_the_newest_build_does_and_is_not_posted_twice(world):
    for number in range(1, 5):
        world.nightly(number, BUG if number in (2, 3) else "pass")
    repro = world.repro(good=1, bad=3)
    with running_standin() as github:
        repo = github.new_repo()
        assert world.run(repro, "--post", repo).code == 3
        assert not (world.home / "cache/builds").exists()
        outcome = world.run(repro, "--post", repo, **github.environment())
        assert (outcome.code, outcome.json["newest"]) == (0, {"version": nightly_version(4), "verdict": "pass"})
        assert world.bisect("post", repo, **github.environment()).code == 0
        (issue,) = github.issues(repo)
    assert nightly_version(4) in issue["body"]
    assert nightly_version(2) in world.bisect("post", repo, "--dry-run").out


def test_shell_completion(world):
    words = {"_BISECT_COMPLETE": "bash_complete", "COMP_WORDS": "bisect run --dep", "COMP_CWORD": 2}
    assert "--depth" in world.bisect(**words).out


def test_help_loads_no_heavy_library():
    code = "import sys; from bisector.cli import cli; cli(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "requests", "rich", "docker", "numpy", "git", "torch"} & set(loaded)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_a_shipped_repro_by_name(world, source):
    def uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", "--native-tls", *arguments], check=True, cwd=world.root)

    if source == "wheel":
        uv("build", "--wheel", "--out-dir", "dist", REPROS.parent)
    what = next(world.root.glob("dist/*.whl")) if source == "wheel" else f"git+{REPROS.parent.as_uri()}"
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", what)
    for version in ("1.13.0", "1.13.1", "2.0.0", "2.0.1"):
        work = "raise RuntimeError('Trying to resize storage that is not resizable')" if version >= "2" else "exit(0)"
        # The script cannot run on a stand-in, so its first use of torch gives the verdict.
        init = f"from torch.version import __version__\ndef __getattr__(name):\n    {work}\n"
        world.release(version, files={"torch/__init__.py": init})
    argv = [Path(world.root, "venv/bin/bisect"), "run", "parameter_state", "--confirm", "0"]
    ran = subprocess.run(argv, env=world.variables, cwd=world.root, capture_output=True, text=True, check=False)
    assert "2.0.0 is the first failing release; 1.13.1 passes" in ran.stdout, ran.stdout + ran.stderr
