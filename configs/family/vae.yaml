# @package _global_
family:
  _target_: pretrain.families.vae.VariationalAutoencoder
  latent: 20
  samples: 1
  likelihood: auto
  kl_weight: 1
  min_variance: 0.01
  importance_samples: 50
  binarise: false

stages: [unrolled, finetune]

search:
  family.latent: tag(log, int(interval(4, 64)))
  family.kl_weight: tag(log, interval(0.05, 2))
