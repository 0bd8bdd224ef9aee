# @package _global_
defaults:
  - override /split: official

dataset:
  _target_: lae.data.synthetic.Plane
  shape: line
  rows: 400
  noise: 0.03
  seed: 40

k: 1
