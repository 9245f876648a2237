# @package _global_
family:
  center: true
  whiten: false

stages: [layerwise, finetune]
