"""A team that runs the nightly check in this process, on stand-in wheels, and posts to a forge."""

import datetime as dt
import json

import yaml

from bisector.model.events import ignore
from bisector.model.settings import load_settings
from bisector.repro import load_config
from bisector.service.nightly import check_nightly


class Team:
    def __init__(self, world, forge):
        self.world = world
        self.config = world.root / "nightly.yml"
        self.site = world.root / "site"
        self.use(forge)

    def use(self, forge):
        self.forge, self.repo = forge, forge.new_repo()
        self.configure()

    def configure(self, github=(), **keys):
        target = {"repo": self.repo, "labels": ["regression"], **dict(github)}
        keys = {"repros": ["*.yaml"], "site": "site", "depth": "nightly", "github": target, **keys}
        self.config.write_text(yaml.safe_dump(keys))

    def repro(self, stem, body, **keys):
        return self.world.repro(script(body), stem=stem, env={"ROOT": str(self.world.root)}, **keys)

    def check(self, jobs=None, client=None, today=None):
        client = client or self.forge.client(self.repo)
        return check_nightly(
            load_config(self.config), load_settings(), ignore, client, jobs=jobs, today=today or self.today
        )

    @property
    def today(self):
        """The day of the newest nightly."""
        days = [wheel.name.partition(".dev")[2][:8] for wheel in self.world.nightly_dir.glob("torch-*.whl")]
        return dt.date.fromisoformat(max(days)) if days else None

    def night(self, number, work="pass", **options):
        """Publish a nightly and check it. Returns the exit code and each repro's state."""
        self.world.nightly(number, work, **options)
        return brief(self.check())

    def states_on(self, number, jobs=2):
        self.world.nightly(number)
        return states(self.check(jobs))

    def lose_database(self):
        for path in self.world.home.glob("bisect.sqlite*"):
            path.unlink()

    @property
    def pin(self):
        """As the site gives it to a downstream job."""
        pin = json.loads((self.site / "status.json").read_text())["pin"]
        constraints = self.site / "constraints.txt"
        assert constraints.read_text().splitlines()[-1] == f"torch=={pin}" if pin else not constraints.exists()
        return pin

    @property
    def issues(self):
        return self.forge.issues(self.repo)

    @property
    def states(self):
        """Of each issue: its state and how many comments it has."""
        return [(issue["state"], len(self.comments(issue["number"]))) for issue in self.issues]

    def comments(self, number):
        return [comment["body"] for comment in self.forge.comments(self.repo, number)]


def brief(result):
    return result.exit_code, *(row.state.outcome for row in result.rows)


def states(result):
    return {row.name: row.state.outcome for row in result.rows}


def script(body):
    """A repro in which `day` is the build's number, and `count()` counts the runs on that build."""
    return f"""import os, pathlib, sys, torch
day = int(torch.__version__.partition('+')[0][-2:])
def count():
    with open(os.path.join(os.environ['ROOT'], f'{{os.path.basename(sys.argv[0])}}.{{day}}'), 'ab') as file:
        file.write(b'.')
        return file.tell()
def flag(name):
    return pathlib.Path(os.environ['ROOT'], name).exists()
{body}
"""
