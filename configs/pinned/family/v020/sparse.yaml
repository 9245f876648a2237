# @package _global_
family:
  tied: false
  likelihood: gaussian
  penalty: wta
  sparsity: auto
  weight: auto
  decoder_kernel: auto

stages: [layerwise, finetune]
