# @package _global_
family:
  tied: false
  likelihood: gaussian
  pooling: hard
  beta: 100
  unpool: true
  rec_weight: 1
  mid_weight: 0.2

stages: [joint]
