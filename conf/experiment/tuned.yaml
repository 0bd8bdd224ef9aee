# @package _global_
# How near Adam comes to PCA in the study's 50 epochs, once its settings are searched for.
defaults:
  - override /search: tpe

search:
  trials: 32
  metric: decoder/angle_max_deg
  prune: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32,64,128
      optimizer.lr: tag(log,interval(1e-4,1e-1))
      schedule: cosine,warmup_cosine,constant
