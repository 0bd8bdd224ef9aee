# @package _global_
# Which objectives find the principal axes themselves, and in order?
defaults:
  - override /split: official

k: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(3)
    cases:
      - optimizer: lbfgs
        objective: mse,l2,nonuniform_l2,nested
      - optimizer: sgd # the rotation is no gradient, so it has no line search
        optimizer.lr: 10
        objective: rotation
        schedule: constant
        batch_size: null
        epochs: 5000
