# @package _global_
# The study's Experiment 3: 48 runs of one seed on all 70,000 images, uncentred.
defaults:
  - override /split: full70k
  - override /preprocess: none

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32,64,128
      epochs: 50,100,200
      init: default,orthogonal
      schedule: constant,cosine
