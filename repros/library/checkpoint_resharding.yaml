description: A distributed checkpoint written by two ranks loads on three
stages:
  - {script: distributed_checkpoint.py, args: [save], nproc: 2}
  - {script: distributed_checkpoint.py, args: [load], nproc: 3}
device: cpu
timeout: 5m
