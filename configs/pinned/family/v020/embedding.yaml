# @package _global_
family:
  loss: contrastive
  neighbours: auto
  own_share: 0.2
  rebuilds: 4
  noise: auto
  crop: auto
  colour: auto
  hidden: auto
  projection: 64
  temperature: auto
  margin: 2

stages: [unrolled, finetune]

layerwise:
  hints: true

unrolled:
  effort: 20
  weight_decay: 0.3
  hints: true

finetune:
  encoder_share: 0.002
  default_share: 1
