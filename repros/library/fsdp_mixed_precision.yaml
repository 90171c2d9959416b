description: FSDP computes in low precision, and keeps and saves float32 weights
script: fsdp_state.py
args: [mixed_precision]
nproc: 2
timeout: 5m
