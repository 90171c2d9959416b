"""Each file in configs/, checked by the tool that will read it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from bisector.repro import load_config, load_repro
from tests.support.services import conda_program, program

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"
INSTALLED = "/opt/torch-bisector/venv/bin/bisect"


def check(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_nightly_config_names_the_whole_library():
    config = load_config(CONFIGS / "nightly.yaml")
    assert [path.resolve() for path in config.repros] == sorted((ROOT / "repros/library").glob("*.yaml"))
    assert all(load_repro(str(path)).stages for path in config.repros)
    assert config.site.resolve() == ROOT / "site"  # where the workflow looks for it


def test_cron_accepts_the_crontab():
    check(program("crontab", "to check the crontab"), "-n", CONFIGS / "crontab")


def test_the_crontabs_line_gives_the_check_its_token(tmp_path):
    (tmp_path / "env").write_text("GITHUB_TOKEN=a-token\n")
    line = (CONFIGS / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[-1]
    line = line.replace("/etc/torch-bisector.env", str(tmp_path / "env")).replace(INSTALLED, "printenv GITHUB_TOKEN")
    done = subprocess.run(["sh", "-c", line], env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=True)
    assert done.stdout == "a-token\n"


def test_systemd_accepts_the_service_and_its_timer(tmp_path):
    units = [tmp_path / f"torch-bisector.{kind}" for kind in ("service", "timer")]
    for unit in units:  # it insists that the command exists
        unit.write_text((CONFIGS / unit.name).read_text().replace(INSTALLED, sys.executable))
    done = check(program("systemd-analyze", "to check the units"), "verify", *units)
    assert "torch-bisector" not in done.stderr  # an unknown key or a bad value is only a warning


def test_compose_accepts_the_file_and_reads_a_request_for_gpus():
    done = check(conda_program("docker-compose"), "-f", CONFIGS / "compose.yaml", "config", "--format", "json")
    service = json.loads(done.stdout)["services"]["nightly"]
    assert "gpu" in service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"]
    assert Path(service["build"]["context"], "Dockerfile").exists()
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]


def test_actionlint_accepts_the_workflow(tmp_path):
    check(conda_program("actionlint"), shutil.copy(CONFIGS / "github-actions.yaml", tmp_path), cwd=tmp_path)
