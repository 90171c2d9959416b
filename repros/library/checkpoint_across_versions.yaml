description: A distributed checkpoint written by torch 2.8 loads on the build under test
stages:
  - {script: distributed_checkpoint.py, args: [save], torch: 2.8.0}
  - {script: distributed_checkpoint.py, args: [load]}
nproc: 2
device: cpu
timeout: 5m
