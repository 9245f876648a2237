# @package _global_
# A deep autoencoder from stacked RBMs (Hinton and Salakhutdinov 2006). For run: it takes no labels.
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: mlp
  - override /hints: affine

seeds: 2

layerwise: {epochs: 5, batch_size: 128, lr: 3e-3}
unrolled: {epochs: 200, batch_size: 256, lr: 6e-3, weight_decay: 0.02}

arms:
  rbm:
    - family=rbm
    - stages=[layerwise,unrolled]
    - net.widths=[1000,500,250,30]
    - net.activation=[sigmoid,sigmoid,sigmoid,linear]
  pca: [family=pca, "stages=[layerwise]", "net.widths=[30]", net.activation=linear]
