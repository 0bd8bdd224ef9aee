_target_: lae.config.options.Mse
