# @package _global_
# The study's Experiment 2: tied weights and no biases. Its code trains on uncentred pixels.
defaults:
  - override /architecture: tied
  - override /schedule: constant
  - override /preprocess: none

downstream: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32,64,128
      seed: range(5)
