_target_: lae.config.options.NormalInit
std: 0.01
