_target_: pretrain.families.ica.IndependentComponents
method: infomax
variance_kept: 0.95
epsilon: 0.01
