# @package _global_
# Is the study's anomaly at k=8 gone once the input is centred? Its best recipe for that k, both ways.
defaults:
  - override /split: full70k

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32
      preprocess: none,center
      seed: range(5)
