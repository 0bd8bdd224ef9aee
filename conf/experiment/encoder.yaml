# @package _global_
# Why is Experiment 1's encoder so far from PCA? If it keeps its initial weights where the data barely varies,
# then a small start or weight decay must bring it nearer. AdamW without decay is Adam.
defaults:
  - override /architecture: untied_bias
  - override /schedule: constant
  - override /preprocess: none
  - override /optimizer: adamw

optimizer:
  weight_decay: 0.0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
    cases:
      - optimizer.weight_decay: 0.0,0.1,1.0
      - init: normal
        init.std: 1e-3
