_target_: torch.optim.lr_scheduler.OneCycleLR
max_lr: 3.0e-3
