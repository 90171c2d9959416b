description: weights_only loads tensors right, and refuses other objects
script: save_and_load.py
args: [weights_only]
launcher: python
timeout: 5m
