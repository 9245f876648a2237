# @package _global_
family:
  latent: 20
  samples: 1
  likelihood: auto
  kl_weight: 1
  min_variance: 0.01
  importance_samples: 50
  binarise: false

stages: [unrolled, finetune]
