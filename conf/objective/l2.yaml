_target_: lae.config.options.L2
strength: 0.5 # the penalty, as a share of the k-th eigenvalue
