# @package _global_
# The what-where autoencoder (Zhao et al. 2015) on MNIST, and what each of its parts adds.
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: conv
  - override /hints: affine

labels: [100, 1000]
seeds: 3
baselines: false
measure: error

net: {widths: [24, 48, 48, 96, 96], kernel: [5, 3, 3, 3, 3], pool: [2, 2, 1, 2, 2]}
hints: {rotate: 15, scale: 0.15, elastic: 0.025, clean: 0.1}
finetune: {effort: 70}
# Reconstruction at the family's usual weights costs accuracy here.
joint: {weight: 0.3}

arms:
  joint: [family=swwae, family.mid_weight=0.02]
  greedy: [family=swwae, "stages=[layerwise,finetune]"]
  no L2M: [family=swwae, family.mid_weight=0]
  no switches: [family=swwae, family.mid_weight=0.02, family.unpool=false]
  no hints: [family=swwae, family.mid_weight=0.02, finetune.hints=false]
