# @package _global_
# Between the study's Experiments 1 and 2, was it the tying or the biases?
defaults:
  - override /schedule: constant
  - override /preprocess: none

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32
      architecture: untied_bias,untied,tied_bias,tied
      seed: range(10)
