_target_: lae.config.options.NonuniformL2
strength: 0.9 # the last unit's penalty, as a share of the k-th eigenvalue
