# @package _global_
# The study's sensitivity check: Experiment 2 at k=32, with the rate or the batch size changed.
defaults:
  - override /schedule: constant
  - override /preprocess: none

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
    cases:
      - optimizer.lr: 1e-4,1e-3,1e-2
      - batch_size: 64,256
