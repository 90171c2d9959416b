description: Tensors load right through mmap, and writing to them leaves the file alone
script: save_and_load.py
args: [mmap]
launcher: python
timeout: 5m
