_target_: my_models.contractive
strength: 1.0e-4
