description: FSDP resumes exactly from a FULL_STATE_DICT
script: fsdp_state.py
args: [full]
nproc: 2
timeout: 5m
