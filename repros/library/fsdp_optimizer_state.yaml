description: FSDP resumes exactly with its optimizer's momentum
script: fsdp_state.py
args: [optimizer]
nproc: 2
timeout: 5m
