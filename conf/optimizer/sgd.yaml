_target_: lae.config.options.Sgd
lr: null # chosen for the data; a number is the rate on your own numbers
momentum: 0.9
weight_decay: 0.0
