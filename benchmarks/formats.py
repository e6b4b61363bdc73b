"""Random pictures in each format that splitbed reads. Each writer returns its `data.path`."""

import gzip
import struct

import numpy as np
from PIL import Image

from splitcore.data.datasets.ham10000 import CLASSES
from splitcore.data.datasets.mnist import FILES


def _pixels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def _labels(count):
    return (np.arange(count) % 10).astype(np.uint8)


def npz(folder, count, tests=100):
    train = {"x_train": _pixels(count, 1, 28, 28), "y_train": _labels(count)}
    np.savez(folder / "x.npz", **train, x_test=_pixels(tests, 1, 28, 28), y_test=_labels(tests))
    return folder / "x.npz"


def mnist(folder, count):
    arrays = _pixels(count, 28, 28), _labels(count), _pixels(100, 28, 28), _labels(100)
    for name, array in zip(FILES, arrays, strict=True):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        (folder / f"{name}.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    return folder


def cifar10(folder, count):
    records = np.column_stack([_labels(count // 5), _pixels(count // 5, 3 * 32 * 32)])
    for name in *(f"data_batch_{number}" for number in range(1, 6)), "test_batch":
        records.tofile(folder / f"{name}.bin")
    return folder


def images(folder, count):
    for number, pixels in enumerate(_pixels(count, 32, 32, 3)):
        (folder / str(number % 10)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / str(number % 10) / f"{number}.png")
    return folder


def ham10000(folder, count):
    """At the size of the real ones."""
    picture = Image.fromarray(_pixels(45, 60, 3)).resize((600, 450))
    rows = ["image_id,lesion_id,dx"]
    for number in range(count):
        picture.save(folder / f"ISIC_{number}.jpg")
        rows.append(f"ISIC_{number},HAM_{number},{CLASSES[number % len(CLASSES)]}")
    (folder / "HAM10000_metadata.csv").write_text("\n".join(rows))
    return folder
