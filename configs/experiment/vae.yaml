# @package _global_
# MNIST's log-likelihood, with pixels binarised afresh at each use. For run: it takes no labels.
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: mlp
  - override /hints: affine

seeds: 2

net: {widths: [500, 500], activation: gelu}
unrolled: {epochs: 160, batch_size: 256, lr: 2e-3}

arms:
  vae:
    - family=vae
    - family.latent=40
    - family.binarise=true
    - family.importance_samples=5000
    - stages=[unrolled]
