# @package _global_
# More training rows at the same 3,200 steps of 128 rows.
defaults:
  - override /split: full70k

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
    cases:
      - { split.train_rows: 2048, epochs: 200 }
      - { split.train_rows: 8192, epochs: 50 }
      - { split.train_rows: 25600, epochs: 16 }
      - { split.train_rows: 51200, epochs: 8 }
