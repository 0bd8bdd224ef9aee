_target_: my_models.sparse
strength: 0.01
