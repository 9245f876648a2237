# @package _global_
# Three dense layers on all of MNIST's labels, without hints (Vincent et al. 2010).
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: mlp
  - override /hints: none

labels: all
seeds: 3
baselines: false
measure: error

net: {widths: [1000, 1000, 1000]}
layerwise: {epochs: 10, batch_size: 256, lr: 1e-3}
finetune: {epochs: 40, batch_size: 256, lr: 1e-3, weight_decay: 0.1, input_noise: 0.3}

arms:
  dae: [family=dae, family.corruption=mask, family.noise=0.5]
  ae: [family=ae]
  rbm: [family=rbm, layerwise.lr=3e-3, finetune.lr=3e-3]
