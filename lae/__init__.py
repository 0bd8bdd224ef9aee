"""Sweeps that ask when an autoencoder learns PCA's subspace."""
