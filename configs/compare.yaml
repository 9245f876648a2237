# A comparison: families × label budgets × seeds, each run configured as in run.yaml.
defaults:
  - _self_
  - workers
  - search
  - run

families: auto
# What `auto` means when no arms are named.
default_families: [embedding, sparse, dae]
arms: {}
control: none
seeds: 5
baselines: true
time_matched: false
trials: 0
