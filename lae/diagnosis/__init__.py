"""Whether a finished run learnt PCA's subspace, when, and if not, why. It needs only what the store keeps."""
