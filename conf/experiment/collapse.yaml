# @package _global_
# A linear VAE loses a unit each time that its noise passes an eigenvalue.
defaults:
  - override /dataset: spectrum
  - override /architecture: untied
  - override /objective: vae
  - override /optimizer: lbfgs

k: 5
dataset:
  eigenvalues: [9, 6, 4, 2, 0.8, 0.5, 0.4, 0.3, 0.2, 0.2, 0.1, 0.1]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective.noise: 0.5,0.7,0.9,1.8,2.2,3.6,4.4,5.4,6.6,8.1,9.9
      seed: range(5)
