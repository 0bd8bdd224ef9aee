_target_: lae.config.options.Linear
tied: true
bias: true
