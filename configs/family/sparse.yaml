_target_: pretrain.families.sparse.SparseAutoencoder
tied: auto
likelihood: gaussian
penalty: wta
sparsity: auto
weight: auto
decoder_kernel: auto

search:
  family.sparsity: tag(log, interval(0.01, 0.3))
