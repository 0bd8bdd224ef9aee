_target_: lae.config.options.Sgd
lr: 2.0 # large, because the loss is a mean over 784 pixels; use less for fewer features
momentum: 0.9
weight_decay: 0.0
