"""One rank of an all-reduce: the smallest job that shows whether ranks can work together on this machine."""

import importlib
import os
import sys


def main(init_method: str = "env://") -> None:
    torch, dist = map(importlib.import_module, ("torch", "torch.distributed"))
    rank, size, backend = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), os.environ["REPRO_BACKEND"]
    device = f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu"
    if backend == "nccl":
        torch.cuda.set_device(device)
    dist.init_process_group(backend, init_method=init_method, rank=rank, world_size=size)
    ones = torch.ones(2, device=device)
    dist.all_reduce(ones)
    if ones.sum().item() != 2 * size:
        raise RuntimeError(f"an all-reduce over {size} ranks gave a wrong sum on rank {rank}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
