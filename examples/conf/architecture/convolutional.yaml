_target_: my_models.Convolutional
channels: 8
