_target_: pretrain.families.ae.Autoencoder
tied: false
likelihood: auto
