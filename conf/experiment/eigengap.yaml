# @package _global_
# Does the gap after the k-th eigenvalue predict how far a run ends from PCA?

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      k: range(2,66,2)
      seed: range(3)
