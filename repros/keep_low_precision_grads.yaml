description: FSDP can keep gradients in low precision
issue: https://github.com/pytorch/pytorch/issues/82513
script: keep_low_precision_grads.py
nproc: 2
# `good` is later than `bad`, so this finds the arrival. That takes two GPUs: on CPU, FSDP runs only from 2.2.
bad: 1.12.1
good: 1.13.1
timeout: 5m
