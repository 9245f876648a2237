# @package _global_
family:
  _target_: pretrain.families.kernel_pca.KernelPrincipalComponents
  kernel: arccos1
  landmarks: 500
  gamma: 0.5
  whiten: false

net:
  block: pretrain.families.kernel_pca.KernelBlock
  options:
    kernel: ${family.kernel}
    landmarks: ${family.landmarks}
    gamma: ${family.gamma}

finetune:
  lr: 2e-3
  weight_decay: 0

search:
  family.kernel: choice(arccos0, arccos1, arccos2, rbf)
  family.whiten: choice(false, true)
