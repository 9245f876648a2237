_target_: pretrain.families.dae.DenoisingAutoencoder
tied: auto
likelihood: auto
corruption: auto
noise: auto
patch: auto
corrupted_weight: 1
clean_weight: 1

search:
  family.noise: interval(0.05, 0.7)
  family.tied: choice(false, true)
