"""Tiny stand-in wheels: a torch with a working launcher, and the packages that get installed beside it."""

import base64
import hashlib
import zipfile
from pathlib import Path

# Starts the ranks and sums up their failures as torchrun does.
LAUNCHER = """
import os, signal, subprocess, sys, time

arguments = sys.argv[1:]
flags = {}
while arguments[0].startswith("--"):
    name, _, value = arguments.pop(0).partition("=")
    flags[name] = value
size = int(flags["--nproc_per_node"])
workers = []
for rank in range(size):
    variables = dict(os.environ, RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    variables["MASTER_PORT"] = flags["--master_port"]
    workers.append(subprocess.Popen([sys.executable, "-u", *arguments], env=variables, start_new_session=True))
while any(worker.poll() is None for worker in workers) and not any(worker.poll() for worker in workers):
    time.sleep(0.01)
failed = [(rank, worker) for rank, worker in enumerate(workers) if worker.poll()]
for worker in workers:
    worker.terminate()
if failed:
    rank, worker = failed[0]
    print("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", file=sys.stderr)
    print("Root Cause (first observed failure):\\n[0]:", file=sys.stderr)
    print(f"  rank      : {rank} (local_rank: {rank})", file=sys.stderr)
    print(f"  exitcode  : {worker.returncode} (pid: {worker.pid})", file=sys.stderr)
    sys.exit(1)
"""


def write_wheel(folder, project, version, files, requires=(), tags="py3-none-any", entry_points=""):
    stem = project.replace("-", "_")
    info = f"{stem}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
    members = {
        **files,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    members = {name: text if isinstance(text, bytes) else text.encode() for name, text in members.items()}
    record = "".join(f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in members.items())
    path = Path(folder, f"{stem}-{version}-{tags}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {**members, f"{info}/RECORD": f"{record}{info}/RECORD,,\n".encode()}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return path


def write_torch(folder, version, work="pass", *, files=None, git_version="Unknown", **options):
    """`torch.work()` runs the statements in `work`. `files` add to or replace the wheel's; None leaves one out."""
    body = "".join(f"    {line}\n" for line in work.splitlines())
    members = {
        "torch/__init__.py": "from torch.version import __version__\nfrom torch.core import work\n",
        "torch/version.py": f"__version__ = {version!r}\ngit_version = {git_version!r}\n",
        "torch/core.py": f"def work():\n{body}",
        "torch/distributed/__init__.py": "",
        "torch/distributed/run.py": LAUNCHER,
        "torch/utils/__init__.py": "",
        "torch/utils/collect_env.py": "import torch\nprint('PyTorch version:', torch.__version__)\n",
        **(files or {}),
    }
    return write_wheel(folder, "torch", version, {k: v for k, v in members.items() if v is not None}, **options)


def _hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
