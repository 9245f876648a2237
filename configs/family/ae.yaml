_target_: pretrain.families.ae.Autoencoder
tied: false
likelihood: auto

search:
  family.tied: choice(false, true)
