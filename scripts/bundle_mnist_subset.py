"""Rebuild the subset that ships in the package from MNIST's official files.

Usage: python scripts/bundle_mnist_subset.py [DATA_ROOT]
"""

import sys

import numpy as np

from lae.data.mnist import BUNDLED_SUBSET, Mnist, choose_subset

if __name__ == "__main__":
    subset = choose_subset(Mnist("MNIST", *sys.argv[1:]).read())
    np.savez_compressed(BUNDLED_SUBSET, pixels=subset.values, labels=subset.labels)
