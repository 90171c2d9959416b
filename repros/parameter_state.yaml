description: A Parameter that refers to a freed tensor can be saved, but not loaded
issue: https://github.com/pytorch/pytorch/issues/94409
script: parameter_state.py
launcher: python
device: cpu
good: 1.13.0
bad: 2.0.1
expect: Trying to resize storage that is not resizable
timeout: 5m
