"""Make `home/` again, with the code of release c47e405.

    git worktree add ../released c47e405
    python -m tests.released.remake_home ../released

This Python needs the dependencies of that release.
"""

import json
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

from tests.released.old_home import FOLDER, REPO, ROOT, Story, observation_key
from tests.support.github_standin import running_standin
from tests.support.world import World

# Runs in the release. Prints the part of a key that is the same for every build and machine.
_CONDITIONS = """
from bisector.probe.order import conditions_digest
from bisector.repro import load_repro
print(conditions_digest(load_repro('saving.yaml'), 'cpu', None, {}))
"""


def use_release(world, standin):
    story, token = Story(world), standin.environment()
    assert standin.new_repo() == REPO
    assert world.bisect("nightly", story.config, **token).code == 0
    story.break_it()
    assert world.bisect("nightly", story.config, **token).code == 1
    run = world.bisect("run", story.repro, "--pytorch-repo", story.upstream.folder, "--json")
    assert run.json["culprit"]
    assert world.bisect("post", REPO, **token).code == 0


def dump(database):
    for (statement,) in database.execute(
        "SELECT sql FROM sqlite_master WHERE sql NOT NULL AND name NOT LIKE 'sqlite%'"
    ):
        yield f"{statement};"
    for table in ("observations", "runs", "facts", "nights"):
        for row in database.execute(f"SELECT * FROM {table}"):
            yield f"INSERT INTO {table} VALUES ({', '.join(literal(database, value) for value in row)});"
    for pragma in ("user_version", "journal_mode"):
        yield f"PRAGMA {pragma} = {database.execute(f'PRAGMA {pragma}').fetchone()[0]};"


def literal(database, value):
    if isinstance(value, bytes):
        return f"compressed({literal(database, zlib.decompress(value).decode())})"
    return database.execute("SELECT quote(?)", [value]).fetchone()[0]


def key_parts(world, database):
    """For the runs of plain builds. The release must have written exactly these keys."""
    said = subprocess.check_output([sys.executable, "-c", _CONDITIONS], cwd=world.root, env=world.variables, text=True)
    facts = [json.loads(zlib.decompress(data)) for (data,) in database.execute("SELECT data FROM facts")]
    lock = next(fact["lock"] for fact in facts if isinstance(fact, dict) and "lock" in fact)
    parts = [{"conditions": said.strip(), "wheel": each.name, "lock": lock} for each in world.nightly_dir.iterdir()]
    keys = {observation_key(world, **each): each for each in parts}
    assert set(keys) <= {key for (key,) in database.execute("SELECT key FROM observations")}
    return keys


def save(world, name, text):
    text = text.replace(str(world.root), ROOT)
    host = rf'(?<=[" ]){re.escape(socket.gethostname())}(?=[\\"<])'  # as a JSON string, or on a page
    (FOLDER / name).write_text(re.sub(host, "host", text) + "\n")


def main(checkout):
    with tempfile.TemporaryDirectory() as root, closing(World(root)) as world, running_standin() as standin:
        world.variables["PYTHONPATH"] = str(Path(checkout).resolve())
        use_release(world, standin)
        with closing(sqlite3.connect(world.home / "bisect.sqlite")) as database:
            save(world, "database.sql", "\n".join(dump(database)))
            save(world, "keys.json", json.dumps(key_parts(world, database), indent=1))
        issues = [{name: issue[name] for name in ("title", "body")} for issue in standin.issues(REPO)]
        save(world, "issues.json", json.dumps(issues, indent=1))
        files = sorted(path for path in world.home.glob("runs/**/*") if path.is_file())
        texts = {str(path.relative_to(world.home)): path.read_text() for path in files}
        save(world, "run_folders.json", json.dumps(texts, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
