"""Ray's nodes share no files. So each node of a run has a meeting folder of its own, and an actor keeps them alike."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from bisector.model.cancel import Cancel
from bisector.runner.rendezvous import MARKS, Peers
from bisector.runner.runtimes import SandboxLostError


@dataclass(frozen=True)
class Membership:
    """One node's place in a run on several."""

    board: str  # the actor's name
    node: int
    count: int
    host: str


class Board:
    """The actor. A file is written once and never changes."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def exchange(self, new: Mapping[str, bytes], known: Collection[str]) -> dict[str, bytes]:
        self._files |= new
        return {name: content for name, content in self._files.items() if name not in known}


@contextmanager
def mirrored(folder: Path, member: Membership, cancel: Cancel) -> Iterator[Peers]:
    import ray
    from ray.exceptions import RayError

    board, ended = ray.get_actor(member.board), Event()
    known: set[str] = set()

    def exchange() -> None:
        posts = (path for path in folder.glob("[!.]*") if path.is_file() and path.name not in known)
        new = {path.name: path.read_bytes() for path in posts}
        # Of what a repro can write to, only names travel.
        new |= dict.fromkeys({str(path.relative_to(folder)) for path in folder.glob(f"{MARKS}/*/*")} - known, b"")
        known.update(new)
        for name, content in ray.get(board.exchange.remote(new, known)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / ".arriving").write_bytes(content)
            (folder / ".arriving").rename(folder / name)
            known.add(name)

    def keep_alike() -> None:
        try:
            while not ended.wait(0.1):
                exchange()
            exchange()
        except BaseException:
            cancel.set()
            raise

    with ThreadPoolExecutor(1) as thread:
        mirroring = thread.submit(keep_alike)
        try:
            yield Peers(folder, member.node, member.count, member.host, ray.util.get_node_ip_address())
        finally:
            ended.set()
            if isinstance(mirroring.exception(), RayError):
                raise SandboxLostError("Ray lost the link between the run's nodes.")
            mirroring.result()
