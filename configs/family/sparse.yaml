_target_: pretrain.families.sparse.SparseAutoencoder
tied: false
likelihood: auto
penalty: wta
sparsity: 0.1
weight: auto
decoder_kernel: null
