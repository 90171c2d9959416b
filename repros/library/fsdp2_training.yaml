description: FSDP2 trains as one process does, and loads its own state dict
script: fsdp2_training.py
nproc: 2
timeout: 5m
