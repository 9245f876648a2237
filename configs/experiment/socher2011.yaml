# @package _global_
# The recursive autoencoder on sentences (Socher et al. 2011). Give data.path and data.target.
labels: [all, 200]
seeds: 3
measure: error

arms:
  joint: [family=recursive]
  pretrained: [family=recursive, "stages=[unrolled,finetune]"]
