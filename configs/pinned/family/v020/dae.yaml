# @package _global_
family:
  tied: false
  likelihood: auto
  corruption: auto
  noise: auto
  patch: auto
  corrupted_weight: 1
  clean_weight: 1

stages: [layerwise, finetune]
