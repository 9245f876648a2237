# @package _global_
family:
  likelihood: auto
  steps: 1
  persistent: false

net:
  activation: sigmoid

layerwise:
  effort: 20
  lr: 1e-2
  l2: 1e-4

finetune:
  lr: 2e-2
  weight_decay: 0
  encoder_share: 0.3
  default_share: 1

stages: [layerwise, finetune]
