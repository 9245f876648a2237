_target_: pretrain.families.ae.Autoencoder
tied: auto
likelihood: auto

search:
  family.tied: choice(false, true)
