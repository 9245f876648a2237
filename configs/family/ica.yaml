_target_: pretrain.families.ica.IndependentComponents
method: infomax
variance_kept: 0.95
epsilon: 0.01

search:
  family.variance_kept: interval(0.7, 0.99)
  family.epsilon: tag(log, interval(0.001, 0.3))
