# @package _global_
# The what-where autoencoder (Zhao et al. 2015) on MNIST, and what each of its parts adds.
defaults:
  - override /data: mnist

labels: [100, 1000]
seeds: 3
baselines: false

net: {widths: [32, 64, 128, 256], kernel: [5, 3, 3, 3]}
hints: {rotate: 15, scale: 0.15, elastic: 0.025, clean: 0.1}
finetune: {effort: 70}

arms:
  joint: [family=swwae]
  greedy: [family=swwae, "stages=[layerwise,finetune]"]
  no L2M: [family=swwae, family.mid_weight=0]
  no switches: [family=swwae, family.unpool=false]
  no hints: [family=swwae, finetune.hints=false]
