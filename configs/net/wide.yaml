# @package _global_
# Wide blocks learn their atoms one block at a time, and then stay frozen under a closed-form head.
defaults:
  - auto@net
  - _self_

net:
  block: wide

stages: [layerwise, probe]

probe:
  self_training: true

# A batch here is of patches, not of rows.
layerwise:
  effort: 14
  batch_size: 256
  lr: 1e-2
