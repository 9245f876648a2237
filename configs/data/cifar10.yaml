name: cifar10
root: data
flips: true
