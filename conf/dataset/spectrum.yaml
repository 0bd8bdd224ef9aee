# @package _global_
defaults:
  - override /split: holdout

dataset:
  _target_: lae.data.synthetic.Spectrum
  features: 40
  rows: 2000
  leading: 5 # eigenvalues that fall evenly from 2 to 1
  gap: 0.1 # the others fall evenly from 1 - gap to a fifth of that
  eigenvalues: null # a list gives them outright, in place of features, leading and gap
  seed: 0

k: ${dataset.leading}
