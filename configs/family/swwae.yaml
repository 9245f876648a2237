# @package _global_
family:
  _target_: pretrain.families.swwae.WhatWhereAutoencoder
  tied: false
  likelihood: gaussian
  pooling: hard
  beta: 100
  unpool: true
  rec_weight: 1
  mid_weight: 0.2

stages: [joint]

search:
  family.mid_weight: tag(log, interval(0.02, 2))
