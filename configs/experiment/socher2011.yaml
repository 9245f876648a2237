# @package _global_
# The semi-supervised recursive autoencoder (Socher et al. 2011), tuned for the polarity of movie
# reviews. Give the sentences with data.path and data.target.
labels: [all, 200]
seeds: 5
measure: error
folds: 0

arms:
  recursive:
    - family=recursive
    - family.every_node=true
    - net.widths=[16]
    - finetune.effort=2
    - finetune.batch_size=256
    - finetune.lr=2e-2
    - finetune.label_smoothing=0
    - finetune.l2=1e-5
