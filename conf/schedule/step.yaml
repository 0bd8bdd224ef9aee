_target_: lae.config.schedules.Step
step_size: 20
gamma: 0.1
