description: Tensors survive torch.save in the zip format
script: save_and_load.py
args: [zip]
launcher: python
timeout: 5m
