description: An FSDP LOCAL_STATE_DICT checkpoint can be saved, but not loaded
issue: https://github.com/pytorch/pytorch/issues/94409
script: local_state_dict.py
nproc: 2
good: 2.0.0.dev20230111
bad: 2.0.0.dev20230129
expect: Trying to resize storage that is not resizable
timeout: 5m
