name: mnist_noisy
flips: false
