"""List and rank a made-up history of many commits, beside a plain `git log --raw` of it.

python -m benchmarks.long_history [COMMITS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from bisector.cause.changes import Explanation
from bisector.cause.experiments import Clues
from bisector.cause.suspects import rank
from bisector.git.repository import Repository
from bisector.model.cancel import Cancel
from bisector.projects.torch.layout import TorchLayout
from bisector.store import Database

FILES = [f"torch/part{n % 40}/module{n}.py" for n in range(1500)] + [f"aten/src/Kernel{n}.cpp" for n in range(500)]


def write_history(folder: Path, count: int) -> None:
    """Six files and 1 kB of message to a commit, and every twentieth a revert."""
    chance, stream = Random(0), []
    for number in range(count + 1):
        title = f'Revert "Change {number - 7} (#{number - 7})"' if number % 20 == 19 else f"Change {number} (#{number})"
        message = f"{title}\n\n{'Why this is needed. ' * 50}"
        stream.append(f"commit refs/heads/main\ncommitter A <a@example.invalid> {number} +0000\n")
        stream.append(f"data {len(message)}\n{message}\n")
        for path in chance.sample(FILES, 6) if number else FILES:
            stream.append(f"M 100644 inline {path}\ndata {len(str(number))}\n{number}\n")
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input="".join(stream).encode(), check=True)


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as root, Database(Path(root, "facts.sqlite")) as database:
        write_history(folder := Path(root, "repository"), count)
        started = time.monotonic()
        subprocess.run(["git", "-C", folder, "log", "--raw", "main"], stdout=subprocess.DEVNULL, check=True)
        plain, started = time.monotonic() - started, time.monotonic()
        repository = Repository(str(folder), Path(root, "clones"), database, Cancel())
        history = repository.history(*repository.resolve([f"main~{count}", "main"]))
        clues = Clues((FILES[0],), frozenset(FILES[:700]))
        ranked = rank(history, TorchLayout(), clues, Explanation(binaries_matter=True))
        seconds = time.monotonic() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{len(history.commits)} commits, {len(ranked)} suspects: {seconds:.1f} s and {peak:.0f} MB")
    print(f"git log --raw: {plain:.1f} s, so {seconds / plain:.1f} times as long")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
