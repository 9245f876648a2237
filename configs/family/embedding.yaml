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

search:
  family.neighbours: tag(log, int(interval(2, 20)))
  family.noise: interval(0, 0.4)
  family.temperature: tag(log, interval(0.1, 1))
