# @package _global_
# Dense stacks on harder digits (Vincent et al. 2010). data=mnist_rotated gives the other set.
defaults:
  - override /data: mnist_noisy
  - override /net: mlp
  - override /hints: none

labels: 1000
seeds: 3

net: {widths: [512, 512]}

arms:
  ae: [family=ae]
  dae: [family=dae]
  rbm: [family=rbm]
  vae: [family=vae]
