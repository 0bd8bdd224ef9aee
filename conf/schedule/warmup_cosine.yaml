_target_: lae.config.schedules.WarmupCosine
min_lr: 1.0e-5
warmup_epochs: 5
