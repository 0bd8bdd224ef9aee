# @package _global_
# Does gradient descent close the largest angle at the rate that the gap predicts?
defaults:
  - override /dataset: spectrum
  - override /split: all
  - override /optimizer: sgd
  - override /schedule: constant
  - override /init: normal

optimizer:
  lr: 2
  momentum: 0
init:
  std: 1.0e-6
batch_size: null
dtype: float64

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      architecture: tied,untied
      seed: range(5)
    cases:
      - { dataset.gap: 0.4, epochs: 2000 }
      - { dataset.gap: 0.1, epochs: 5000 }
      - { dataset.gap: 0.025, epochs: 12000 }
