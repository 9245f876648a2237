_target_: pretrain.families.sparse.SparseAutoencoder
tied: false
likelihood: gaussian
penalty: wta
sparsity: auto
weight: auto
decoder_kernel: auto
