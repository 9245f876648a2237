# @package _global_
defaults:
  - override /net: recursive

family:
  _target_: pretrain.families.recursive.RecursiveAutoencoder
  every_node: false

stages: [joint]

unrolled:
  effort: 3
  clip: 1

finetune:
  effort: 3
  batch_size: 128
  lr: 1e-2
  weight_decay: 0
  clip: 1

joint:
  # The paper's 0.2 for reconstruction against 0.8 for the labels.
  weight: 0.25
  batch_size: 16
  own_control: true

search:
  finetune.effort: tag(log, interval(1, 12))
