# @package _global_
# PCA's subspace to the precision of float64, from a random start.
defaults:
  - override /split: full70k
  - override /optimizer: lbfgs

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32,64,128
      seed: range(3)
