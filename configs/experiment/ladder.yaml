# @package _global_
# The dense ladder network on 100 MNIST labels, without hints (Rasmus et al. 2015).
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: mlp
  - override /hints: none

labels: 100
seeds: 3
baselines: false
measure: error

net: {widths: [1000, 500, 250, 250, 250]}

arms:
  ladder: [family=ladder, finetune.steps=15000, finetune.lr=2e-2]
