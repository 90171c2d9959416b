description: FSDP resumes exactly from a SHARDED_STATE_DICT
script: fsdp_state.py
args: [sharded]
nproc: 2
timeout: 5m
