# @package _global_
family:
  tied: false
  likelihood: auto

stages: [layerwise, finetune]
