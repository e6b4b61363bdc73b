"""The 1,797 handwritten digits that come with scikit-learn, enlarged from 8x8 to 28x28."""

from importlib.metadata import distribution

import numpy as np

from splitcore.data.dataset import Dataset, Samples, holdout_mask

SIDE = 28


def load() -> Dataset:
    # Importing sklearn.datasets would cost each device a second and 70 MB.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), delimiter=",", dtype=np.int64)
    small, labels = table[:, :-1].reshape(-1, 1, 8, 8) / 16, table[:, -1]

    centres = (np.arange(SIDE) + 0.5) * 8 / SIDE - 0.5
    bilinear = np.stack([np.interp(centres, np.arange(8), row) for row in np.eye(8)])
    samples = Samples((bilinear.T @ small @ bilinear).astype(np.float32), labels)

    test = holdout_mask(labels)
    return Dataset(samples.subset(~test), samples.subset(test))
