_target_: torch.optim.RMSprop
lr: 1.0e-3
momentum: 0.5
