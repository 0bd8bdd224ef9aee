# @package _global_
# How often does the default recipe find every direction? A hundred seeds also test the report's statistics.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: 8,32
      schedule: cosine,constant
      seed: range(100)
