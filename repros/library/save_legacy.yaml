description: Tensors survive torch.save in the legacy format
script: save_and_load.py
args: [legacy]
launcher: python
timeout: 5m
