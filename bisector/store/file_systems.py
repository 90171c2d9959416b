"""Which file system holds a path. Several machines may use one at once, and that limits what is safe on it."""

import re
from dataclasses import dataclass
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
_SHARED = re.compile(r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|afs|fuse\.(glusterfs|ceph.*|sshfs|juicefs)")
_LOCAL_LOCKS = ("nolock", "local_lock=all", "local_lock=flock", "local_lock=posix", "localflock", "nobrl")


@dataclass(frozen=True)
class SharedFileSystem:
    kind: str
    local_locks: str | None  # the mount option by which other machines do not see this one's locks


def shared_file_system(path: Path) -> SharedFileSystem | None:
    """None for a local disk."""
    rows = [line.split() for line in MOUNTS.read_text(errors="replace").splitlines()] if MOUNTS.exists() else []
    mounts = {Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), row[1])): row for row in rows}
    real = path.resolve()
    row = next((mounts[folder] for folder in (real, *real.parents) if folder in mounts), None)
    if row is None or not _SHARED.fullmatch(row[2]):
        return None
    return SharedFileSystem(row[2], next((each for each in row[3].split(",") if each in _LOCAL_LOCKS), None))
