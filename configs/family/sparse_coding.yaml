_target_: pretrain.families.sparse_coding.SparseCoding
sparsity: 1.2
iterations: 30

search:
  family.sparsity: tag(log, interval(0.2, 3))
