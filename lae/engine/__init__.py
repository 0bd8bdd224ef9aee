"""Models, objectives and the training loop. PyTorch, and nothing of Hydra or MLflow."""
