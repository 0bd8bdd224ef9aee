_target_: lae.config.schedules.Constant
