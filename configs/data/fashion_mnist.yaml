name: fashion_mnist
flips: true
