# @package _global_
defaults:
  - override /net: mlp

family:
  _target_: pretrain.families.contractive.ContractiveAutoencoder
  tied: true
  likelihood: auto
  weight: 0.1

net:
  activation: sigmoid
  # Its scale would let the code shrink while the tied decoder grows.
  batch_norm: false

layerwise:
  effort: 20
  lr: 1e-2

# Sigmoid units need large weights, which the usual decay would take away.
finetune:
  lr: 2e-2
  weight_decay: 0
  default_share: 0.3

search:
  family.weight: tag(log, interval(0.003, 3))
