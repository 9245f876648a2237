# @package _global_
defaults:
  - override /net: recursive

family:
  _target_: pretrain.families.recursive.RecursiveAutoencoder

stages: [joint]

finetune:
  effort: 8
  batch_size: 64
  lr: 1e-2
  weight_decay: 0
  clip: 1

joint:
  weight: 0.25
