# No build is at fault here. It passes, unless /dev/shm is as small as Docker's default of 64 MB.
description: FSDP training fed by DataLoader workers, whose batches travel through /dev/shm
issue: https://github.com/pytorch/tutorials/issues/3171
script: fsdp_dataloader_shm.py
nproc: 2
good: 2.5.1
bad: latest
timeout: 5m
