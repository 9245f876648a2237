# @package _global_
defaults:
  - override /net: vit

family:
  _target_: pretrain.families.mae.MaskedAutoencoder
  masked: 0.75
  normalise: true
  decoder_width: 64
  decoder_depth: 1

stages: [unrolled, finetune]

unrolled:
  effort: 80
  batch_size: 128
  lr: 2e-3
  weight_decay: 0.05
  clip: 1
  hints: true

finetune:
  lr: 1e-3
  weight_decay: 0.1
  dropout: 0
  clip: 1

search:
  family.masked: interval(0.4, 0.85)
  family.normalise: choice(false, true)
