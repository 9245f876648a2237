name: fashion_mnist
root: data
flips: true
