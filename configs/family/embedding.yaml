# @package _global_
family:
  _target_: pretrain.families.embedding.Embedding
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
  default_share: 0.002

search:
  family.neighbours: tag(log, int(interval(2, 20)))
  family.noise: interval(0, 0.4)
  family.temperature: tag(log, interval(0.1, 1))
