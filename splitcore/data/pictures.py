"""Image files: finding them, and decoding them into one array."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from splitcore import host
from splitcore.data.dataset import Array, check_size
from splitcore.errors import SplitbedError, one_line

MAX_FILES = 2_000_000
_FORMATS = {"JPEG": ".jpg .jpeg", "PNG": ".png", "BMP": ".bmp", "GIF": ".gif"} | {
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "PPM": ".ppm .pgm",
}
_SUFFIXES = {suffix for suffixes in _FORMATS.values() for suffix in suffixes.split()}
_LITTER = "__MACOSX", "Thumbs.db", "desktop.ini"


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def files_below(folder: Path) -> list[Path]:
    """Every file that its owner put there, in an order that is the same on every host."""
    if not folder.is_dir():
        raise SplitbedError(f"data.path: {folder} is no folder")

    def fail(error: OSError) -> None:
        raise error

    found: list[Path] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_meant, folders))
        found += (Path(parent, name) for name in sorted(filter(_is_meant, files)))
        if len(found) > MAX_FILES:
            raise SplitbedError(f"data.path: {folder} holds over {MAX_FILES:,} files")
    return found


def _is_meant(name: str) -> bool:
    return not name.startswith(".") and name not in _LITTER


def decode(files: Sequence[Path], side: int | None, say: Callable[[str], None]) -> Array:
    """Bytes by image, channel, row and column. If every image is grey, there is one channel."""
    height, width = (side, side) if side else _pixels(files[0], None).shape[:2]
    check_size(f"{len(files):,} images of {width}x{height}", len(files) * 3 * height * width)
    decoded, grey = np.empty((len(files), 3, height, width), np.uint8), True
    with ThreadPoolExecutor(host.cores()) as pool:
        for start in range(0, len(files), 256):
            say(f"decoding images: {start:,} of {len(files):,}")
            some = files[start : start + 256]
            for index, pixels in enumerate(pool.map(_pixels, some, [side] * len(some)), start):
                if pixels.shape[:2] != (height, width):
                    raise SplitbedError(
                        f"{files[0]} is {width}x{height} but {files[index]} is "
                        f"{pixels.shape[1]}x{pixels.shape[0]}; set data.image_size, such as to 64"
                    )
                decoded[index] = pixels.transpose(2, 0, 1)
                grey &= pixels.shape[2] == 1
    return decoded[:, :1] if grey else decoded


def _pixels(path: Path, side: int | None) -> Array:
    try:
        # Pillow would hand some other formats to outside programs.
        with Image.open(path, formats=list(_FORMATS)) as file:
            if side:
                file.draft(None, (2 * side, 2 * side))
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # which convert() would clip, not scale
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode in ("I", "F"):
                raise ValueError("32-bit pixels have no agreed range; save it with 8 or 16")
            image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
            if side:
                image = image.resize((side, side), Image.Resampling.BILINEAR)
            return np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SplitbedError(f"{path} is not a readable image: {one_line(error)}") from None
