# @package _global_
defaults:
  - override /net: mlp

family:
  _target_: pretrain.families.rbm.RestrictedBoltzmannMachine
  likelihood: auto
  steps: 1
  persistent: false

net:
  activation: sigmoid

layerwise:
  effort: 20
  lr: 1e-2
  l2: 1e-4

# Sigmoid units need large weights, which the usual decay would take away.
finetune:
  lr: 2e-2
  weight_decay: 0
  default_share: 0.3

search:
  family.steps: choice(1, 3)
  family.persistent: choice(false, true)
