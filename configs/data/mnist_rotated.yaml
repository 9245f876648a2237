name: mnist_rotated
flips: false
