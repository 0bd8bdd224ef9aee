# @package _global_
# Is it the gap or k that sets the time to the subspace? On made-up rows, each can change without the other.
defaults:
  - override /dataset: spectrum
  - override /split: all
  - override /schedule: constant

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.leading: 2,6,18
      dataset.gap: 0.05,0.1,0.2,0.4
      seed: range(8)
    cases:
      - optimizer: sgd
        optimizer.lr: 4
        optimizer.momentum: 0
        batch_size: null
        epochs: 800
      - optimizer: adam
        optimizer.lr: 0.002
        epochs: 500
