# @package _global_
# Does pretraining matter more with depth? Sigmoid and ReLU stacks of 1 to 5 layers.
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: mlp
  - override /hints: none

labels: 10000
seeds: 5
baselines: false
measure: error

# The plain control has a width of its own, so that every arm gets a control with its name.
net: {widths: [128]}
layerwise: {epochs: 3, batch_size: 128}
# No regulariser, so that the training loss shows how well each network could be optimised.
finetune: {epochs: 20, batch_size: 128, lr: 1e-2, weight_decay: 0, dropout: 0, label_smoothing: 0}

arms:
  sigmoid 1: [family=dae, net.activation=sigmoid, "net.widths=[256]"]
  sigmoid 2: [family=dae, net.activation=sigmoid, "net.widths=[256,256]"]
  sigmoid 3: [family=dae, net.activation=sigmoid, "net.widths=[256,256,256]"]
  sigmoid 4: [family=dae, net.activation=sigmoid, "net.widths=[256,256,256,256]"]
  sigmoid 5: [family=dae, net.activation=sigmoid, "net.widths=[256,256,256,256,256]"]
  relu 1: [family=dae, net.activation=relu, "net.widths=[256]"]
  relu 2: [family=dae, net.activation=relu, "net.widths=[256,256]"]
  relu 3: [family=dae, net.activation=relu, "net.widths=[256,256,256]"]
  relu 4: [family=dae, net.activation=relu, "net.widths=[256,256,256,256]"]
  relu 5: [family=dae, net.activation=relu, "net.widths=[256,256,256,256,256]"]
