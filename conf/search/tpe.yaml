# @package _global_
search:
  sampler: tpe
  trials: 64 # for each k
  metric: loss/validation # or an angle, such as decoder/angle_max_deg
  prune: true
  final_seeds: 5 # on which the winner then trains, beside the default settings
  seed: 0 # the sampler's

hydra:
  mode: MULTIRUN
