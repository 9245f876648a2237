# Where the jobs of a comparison, a sweep or a grid run. See docs/sweeps.md.
workers: auto
launcher: local
slurm:
  partition: null
  account: null
  gpus: 0
  minutes: 60
  memory_gb: null
  requeues: 20
  options: {}
