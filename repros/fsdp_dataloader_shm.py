"""Train with FSDP on made-up images from DataLoader workers, and compare with the same training in one process.

One batch takes 72 MB of /dev/shm, so a 64 MB one always runs out. Two ranks use under 300 MB.

torchrun --nproc_per_node=2 fsdp_dataloader_shm.py
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

BATCH, STEPS, SIDE = 96, 2, 256


class Images(Dataset):
    """Plain grey images, each labelled with its brightness."""

    def __init__(self, side):
        self.side = side

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        brightness = index / len(self)
        return torch.full((3, self.side, self.side), brightness), torch.tensor([brightness])


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, 1))


def train(model, loader, device):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for images, labels in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def main():
    device = torch.device(os.environ.get("REPRO_DEVICE", "cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    else:
        try:
            torch.cpu.Stream(priority=0)  # FSDP needs this of a device
        except (AttributeError, TypeError):
            print("This build has no FSDP on CPU. Use torch 2.2 or later, or two GPUs.", file=sys.stderr)
            sys.exit(125)
    from torch.distributed.fsdp import FullyShardedDataParallel

    dist.init_process_group(os.environ.get("REPRO_BACKEND", "nccl" if device.type == "cuda" else "gloo"))
    sharded = FullyShardedDataParallel(network(), device_id=device)
    losses = train(sharded, DataLoader(Images(SIDE), BATCH, num_workers=2), device)
    expected = train(network().to(device), DataLoader(Images(2), BATCH), device)
    assert torch.allclose(losses, expected, rtol=1e-2), f"the losses are {losses.tolist()}, not {expected.tolist()}"
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
