"""Run a command as the user `nobody`. As root, in a mount namespace of its own:  ordinary_user.py FOLDER... -- COMMAND

The checkout, Python and pytest's folders may lie where only root can go. Within the namespace, each such place is
covered by an empty one that holds just the FOLDERs, so no permission on the machine changes.
"""

import os
import pwd
import subprocess
import sys
from pathlib import Path

USER = "nobody"


def as_ordinary_user(command, *folders):
    """The command line. It sees this Python, the checkout and `folders`."""
    seen = [sys.base_prefix, sys.prefix, Path(__file__).parents[2], *folders]
    return ("unshare", "--mount", sys.executable, "-S", __file__, *map(str, seen), "--", *command)


def hand_over(folder):
    user = pwd.getpwnam(USER)
    os.chown(folder, user.pw_uid, user.pw_gid)


def _main(folders, command):
    closed = {each: [above for above in each.parents if not above.stat().st_mode & 0o001] for each in folders}
    hidden = {each: os.open(each, os.O_PATH) for each in sorted(folders) if closed[each]}
    for outermost in {closed[each][-1] for each in hidden}:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", outermost], check=True)
    for folder, handle in hidden.items():
        folder.mkdir(parents=True, exist_ok=True)
        source = f"/proc/self/fd/{handle}"
        subprocess.run(["mount", "--no-canonicalize", "--bind", source, folder], check=True, pass_fds=[handle])
    user = pwd.getpwnam(USER)
    os.chdir(Path.cwd())
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.execv(command[0], command)


if __name__ == "__main__":
    end = sys.argv.index("--")
    _main([Path(each).resolve() for each in sys.argv[1:end]], sys.argv[end + 1 :])
