# @package _global_
family:
  _target_: pretrain.families.embedding.Embedding
  loss: contrastive
  neighbours: 5
  own_share: 0.2
  rebuilds: 2
  noise: 0.1
  projection: 64
  temperature: 0.5
  margin: 2

stages: [unrolled, finetune]

layerwise:
  hints: true

unrolled:
  effort: 15
  hints: true

finetune:
  encoder_share: 0.03
