_target_: pretrain.families.kmeans.SphericalKMeans
iterations: 8

search:
  family.iterations: choice(3, 8, 20)
