_target_: my_models.DeepLinear
width: 64
