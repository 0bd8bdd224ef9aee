"""From a source of rows to a split, preprocessed dataset with its PCA. NumPy only."""
