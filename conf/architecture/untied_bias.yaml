_target_: lae.config.options.Linear
tied: false
bias: true
