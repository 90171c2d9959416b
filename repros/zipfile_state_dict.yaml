description: A state dict saved from a GPU loads with other values
issue: https://github.com/pytorch/pytorch/issues/46020
script: zipfile_state_dict.py
launcher: python
device: cuda  # only the code that writes CUDA storage has the bug
good: 1.5.1
bad: 1.6.0
expect: the state dict changed on its way through the file
timeout: 5m
