"""A stand-in torch whose launcher runs on several nodes."""

# As torchrun does, the agents meet at the first one's port, and wait for each other at the end.
LAUNCHER = """
import os, socket, subprocess, sys, time

arguments = sys.argv[1:]
flags = {name[4:].lower(): value for name, value in os.environ.items() if name.startswith("PET_")}
while arguments[0].startswith("--"):
    name, _, value = arguments.pop(0).partition("=")
    flags[name[2:]] = value
size, nodes, node = int(flags["nproc_per_node"]), int(flags.get("nnodes", 1)), int(flags.get("node_rank", 0))
address, others = (flags["master_addr"], int(flags["master_port"])), []
if node == 0:
    server = socket.create_server(address)
    others = [server.accept()[0] for _ in range(nodes - 1)]
while node and not others:
    try:
        others = [socket.create_connection(address)]
    except ConnectionError:
        time.sleep(0.02)
workers = []
for local in range(size):
    told = dict(RANK=node * size + local, LOCAL_RANK=local, GROUP_RANK=node, WORLD_SIZE=nodes * size)
    variables = dict(os.environ, **{name: str(value) for name, value in told.items()})
    workers.append(subprocess.Popen([sys.executable, "-u", *arguments], env=variables, start_new_session=True))
while any(worker.poll() is None for worker in workers) and not any(worker.poll() for worker in workers):
    time.sleep(0.01)
failed = [(local, worker) for local, worker in enumerate(workers) if worker.poll()]
for worker in workers:
    worker.terminate()
for local, worker in failed[:1]:
    print("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", file=sys.stderr)
    print(f"  rank      : {node * size + local} (local_rank: {local})", file=sys.stderr)
    print(f"  exitcode  : {worker.returncode} (pid: {worker.pid})", file=sys.stderr)
    sys.exit(1)
for other in others:
    other.send(b".")
if not all(other.recv(1) for other in others):
    time.sleep(3600)
"""
FILES = {"torch/distributed/run.py": LAUNCHER}
# Only the last rank, which is on the last node, reaches the bug.
ON_THE_LAST_RANK = """
import os, torch
print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"])
if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
    torch.work()
"""
