# @package _global_
# How do the default recipe's angles compare with those between PCA of the training rows and PCA of the test rows?

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32,64,128
      split: subset10k,full70k
      seed: range(3)
