# A comparison: families × label budgets × seeds, each run configured as in run.yaml.
defaults:
  - _self_
  - workers
  - search
  - run

families: auto
arms: {}
control: none
seeds: 5
baselines: true
self_training: auto
backbone_baseline: null
time_matched: false
trials: 0

# What `families: auto` and `self_training: auto` stand for on each kind of data.
by_kind:
  table:
    families: [embedding, sparse, dae]
    self_training: true
  image:
    families: [embedding, sparse, dae]
  photographs:
    families: [embedding, sparse, dae]
  signal:
    families: [embedding, sparse, dae]
    self_training: true
  text:
    families: [dae]

# The `self-training` baseline starts from random weights, and adds these.
self_training_overrides: [finetune.consistency=1]
