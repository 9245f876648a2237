# A search for one model's settings, each trial configured as in run.yaml.
defaults:
  - _self_
  - workers
  - search
  - run

trials: 30
seeds: 3
