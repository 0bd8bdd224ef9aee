_target_: lae.config.schedules.Cosine
min_lr: 1.0e-5
