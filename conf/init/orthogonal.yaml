_target_: lae.config.options.OrthogonalInit
