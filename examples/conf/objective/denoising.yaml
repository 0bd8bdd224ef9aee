_target_: my_models.denoising
noise: 0.2
