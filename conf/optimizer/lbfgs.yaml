# @package _global_
defaults:
  - override /schedule: constant

optimizer:
  _target_: lae.config.options.Lbfgs
  iterations: 50 # in each epoch
  history: 10
  tolerance: 1.0e-13 # stop once an epoch lowers the objective by less than this share of the variance

epochs: 200 # at most
batch_size: null
dtype: float64
