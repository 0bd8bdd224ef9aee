# @package _global_
# How much a nonlinear autoencoder gains over PCA, and whether it passes through PCA's subspace on the way.
defaults:
  - override /architecture: mlp
  - override /schedule: plateau

epochs: 1000 # at most
split:
  validation_fraction: 0.1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: mnist,fashion_mnist
      k: 2,8,32
      seed: range(3)
