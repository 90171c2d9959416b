"""A real Gitea on loopback: `with running_gitea() as forge`."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import requests

from tests.support.forge import Forge
from tests.support.services import gitea_program

NOBODY = 65534
CONFIG = """\
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = MEMORY
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea(Forge):
    def __init__(self, api_url, tokens):
        self.api_url, self.tokens = api_url, tokens
        self._names = (f"repo{number}" for number in itertools.count(1))

    def new_repo(self, labels=("regression",)):
        repo = self.call("person", "POST", "/user/repos", name=next(self._names))["full_name"]
        self.call("person", "PUT", f"/repos/{repo}/collaborators/bot", permission="write")
        for label in labels:
            self.call("person", "POST", f"/repos/{repo}/labels", name=label, color="#ff0000")
        return repo


@contextlib.contextmanager
def running_gitea():
    with tempfile.TemporaryDirectory(prefix="gitea-") as name:
        folder, port = Path(name), _free_port()
        command, options = _prepare(folder, port)
        _run([*command, "migrate"], options)
        tokens = {account: _add_account(command, options, account) for account in ("bot", "person")}
        with (folder / "log").open("w") as log:
            server = subprocess.Popen([*command, "web"], stdout=log, stderr=log, **options)
        try:
            api_url = f"http://127.0.0.1:{port}/api/v1"
            _wait_for(api_url, server, folder / "log")
            yield Gitea(api_url, tokens)
        finally:
            server.kill()
            server.wait()


def _prepare(folder, port):
    binary, config = gitea_program(), folder / "app.ini"
    config.write_text(CONFIG.format(folder=folder, port=port))
    options = {"cwd": folder, "env": {"HOME": str(folder), "PATH": os.environ["PATH"], "USER": "gitea"}}
    if os.geteuid() == 0:
        # Gitea refuses root, and another user may be unable to reach a program in root's home.
        binary = shutil.copy(binary, folder / "gitea")
        for path in (folder, config):
            os.chown(path, NOBODY, NOBODY)
        options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    return [binary, "--config", config, "--work-path", folder], options


def _add_account(command, options, name):
    details = f"--username {name} --email {name}@example.invalid --random-password --must-change-password=false"
    token = "--access-token --access-token-scopes all"
    output = _run([*command, "admin", "user", "create", *details.split(), *token.split()], options)
    return next(line.split()[-1] for line in output.splitlines() if line.startswith("Access token"))


def _run(command, options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _wait_for(api_url, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(requests.RequestException):
            if requests.get(f"{api_url}/version", timeout=5).ok:
                return
        time.sleep(0.1)
    raise RuntimeError(f"Gitea did not start:\n{log.read_text()}")
