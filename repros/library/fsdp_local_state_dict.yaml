description: FSDP resumes exactly from a LOCAL_STATE_DICT
script: fsdp_state.py
args: [local]
nproc: 2
timeout: 5m
