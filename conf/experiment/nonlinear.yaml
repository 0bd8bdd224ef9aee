# @package _global_
# A nonlinear autoencoder beside a linear one, where the data is curved and where it is straight.
defaults:
  - override /optimizer: lbfgs

epochs: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: line,curve
      seed: range(5)
    cases:
      - architecture: tied
      - architecture: mlp
        architecture.widths: [32]
        architecture.activation: tanh
