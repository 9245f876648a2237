_target_: pretrain.families.pca.PrincipalComponents
center: true
whiten: false

search:
  family.whiten: choice(false, true)
