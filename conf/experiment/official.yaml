# @package _global_
# The study tests on a random fifth of all the images. Does MNIST's own test set, by other writers, change anything?

epochs: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32
      split: full70k,official
      seed: range(5)
