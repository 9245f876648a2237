name: cifar10
flips: true
