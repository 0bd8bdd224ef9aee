_target_: lae.config.options.Rotation
