"""A home on NFS, whose rules are imitated here, and macOS's deep temporary folder."""

import errno
import fcntl
import os

import pytest

import bisector
from bisector.doctor import check_machine
from bisector.model.events import ignore
from bisector.model.settings import load_settings
from bisector.runner.home import Home
from bisector.store import Database, file_systems
from tests.support.world import SCRIPT, day, nightly_version


@pytest.fixture
def nfs(world, monkeypatch):
    flock = fcntl.flock

    def as_on_nfs(file, how):
        if how & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, how)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    monkeypatch.setattr(file_systems, "MOUNTS", world.root / "mounts")
    world.enter(monkeypatch)
    world.nightlies(2, first_bad=2)
    return lambda options: file_systems.MOUNTS.write_text(f"filer:/home {world.root} nfs4 {options} 0 0\n")


def test_a_search_works_on_nfs_without_a_write_ahead_log(world, nfs):
    nfs("rw,hard,local_lock=none")
    assert bisector.run(world.repro(good=1, bad=2), confirm=0).after.version == nightly_version(2)
    with Database(world.home / "bisect.sqlite") as database:
        assert database.query("PRAGMA journal_mode")[0][0] != "wal"


def test_a_mount_whose_locks_other_machines_do_not_see_gets_a_warning(world, nfs):
    nfs("rw,nolock")
    with Home(load_settings(), ignore) as home:
        checks = {check.name: check for check in check_machine(home)}
    assert checks["runtime"].state == "ok"
    assert checks["database"].state == "warning" and "mounted with nolock" in checks["database"].detail


def test_sockets_fit_below_a_deep_temporary_folder(world):
    world.nightly(1)
    deep = world.root / ("var/folders/" + "x" * 40)
    deep.mkdir(parents=True)
    repro = world.repro(
        "from multiprocessing.connection import Listener\nListener(family='AF_UNIX').close()\n" + SCRIPT
    )
    assert world.bisect("try", repro, day(1), TMPDIR=deep).code == 0
