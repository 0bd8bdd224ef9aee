_target_: lae.config.options.PcaInit
