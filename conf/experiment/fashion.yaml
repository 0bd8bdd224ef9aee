# @package _global_
# The headline sweep on Fashion-MNIST.
defaults:
  - override /dataset: fashion_mnist

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32,64,128
      schedule: cosine,constant
      seed: range(5)
