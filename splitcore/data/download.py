"""Downloads a public dataset's official files into the cache, and verifies their checksums."""

import os
from collections.abc import Callable
from pathlib import Path

lazy import pooch

from splitcore.data import cache
from splitcore.errors import SplitbedError, one_line

MIRROR_VARIABLE = "SPLITBED_MIRROR"
SILENCE_S = 30

OFFICIAL = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": (
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": (
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
}
"""By dataset: where its files are, and the MD5 of each."""


class _Progress:
    """Adapts a progress callback to pooch's progress bar interface."""

    def __init__(self, file: str, on_progress: Callable[[str], None]) -> None:
        self._file, self._say = file, on_progress
        self.total = self._done = 0

    def update(self, size: int) -> None:
        self._done += size
        whole = f" of {self.total / 1e6:.1f}" if self.total else ""
        self._say(f"downloading {self._file}: {self._done / 1e6:.1f}{whole} MB")

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        pass


def download(name: str, on_progress: Callable[[str], None]) -> Path:
    """Download the dataset's files if necessary, and return their folder."""
    pooch.get_logger().setLevel("ERROR")
    (site, sums), folder = OFFICIAL[name], cache.root() / "downloads" / name
    if mirror := os.environ.get(MIRROR_VARIABLE):
        site = f"{mirror.rstrip('/')}/{name}"
    for file, md5 in sums.items():
        bar = _Progress(file, on_progress)
        downloader = pooch.HTTPDownloader(bar, chunk_size=2**18, timeout=SILENCE_S)
        try:
            pooch.retrieve(f"{site}/{file}", f"md5:{md5}", file, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            problem = (
                one_line(error)[:200] if isinstance(error, OSError) else "its checksum is wrong"
            )
            raise SplitbedError(
                f"cannot download {site}/{file} ({problem}); try again, or set data.path to a copy"
            ) from None
    return folder
