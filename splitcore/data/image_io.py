"""Image files: finding them, and decoding them into one array."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from splitcore.data.dataset import Array, check_size
from splitcore.errors import SplitbedError, one_line
from splitcore.runtime import host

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
    """By image, channel, row and column. If every image is grey, there is one channel.

    The result is bytes, unless 16-bit images would lose their content in 8 bits. It is then floats,
    with the range of all 16-bit images together stretched to 0..1.
    """
    height, width = (side, side) if side else _pixels(files[0], None).shape[:2]
    what, size = f"{len(files):,} images of {width}x{height}", len(files) * height * width
    check_size(what, 3 * size)
    decoded, grey = np.empty((len(files), 3, height, width), np.uint8), True
    deep: dict[int, Array] = {}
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
                planes = pixels.transpose(2, 0, 1)
                if planes.dtype == np.uint16:
                    deep[index], planes = planes, planes >> 8
                decoded[index] = planes
                grey &= pixels.shape[2] == 1
    decoded = decoded[:, :1] if grey else decoded
    if not deep:
        return decoded
    low = min(int(planes.min()) for planes in deep.values())
    high = max(int(planes.max()) for planes in deep.values())
    if high == low or (high >= 2**15 and all(map(_survives_8_bits, deep.values()))):
        return decoded
    check_size(what, 4 * decoded.size)
    floats = decoded / np.float32(255)
    for index, planes in deep.items():
        floats[index] = (planes - low) / (high - low)
    return floats


def _survives_8_bits(pixels: Array) -> bool:
    """Whether the high bytes alone keep all of its levels, or at least 32."""
    used = np.bincount(pixels.ravel(), minlength=2**16).reshape(256, 256) > 0
    return int(used.any(axis=1).sum()) >= min(int(used.sum()), 32)


def _pixels(path: Path, side: int | None) -> Array:
    """By row, column and channel, as uint8 or uint16."""
    try:
        # Pillow would hand some other formats to outside programs.
        with Image.open(path, formats=list(_FORMATS)) as file:
            if side:
                file.draft(None, (2 * side, 2 * side))
            deep_colour = not file.mode.startswith("I") and re.search(";16[BLN]", str(file.tile))
            kind, layout = file.format, [tile.args for tile in file.tile]
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16") or (image.mode == "I" and kind == "PPM"):
            return _resized_deep(np.atleast_3d(np.asarray(image)), side)
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no agreed range; save it with 8 or 16")
        if deep_colour and not _is_transparent(image):
            high = np.asarray(image.convert("RGB"))
            if kind == "PNG" and layout[0] in ("RGB;16B", "RGBA;16B"):
                return _resized_deep(high.astype(np.uint16) << 8 | _low_bytes(path), side)
            if high.max() < 16:
                raise ValueError("its 16-bit colours can be read in full only from an RGB PNG")
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        image = (_on_background(image) if _is_transparent(image) else image).convert(mode)
        if side:
            image = image.resize((side, side), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SplitbedError(f"{path} is not a readable image: {one_line(error)}") from None


def _low_bytes(path: Path) -> Array:
    """Pillow keeps the high byte of 16-bit colours. Told the other byte order, it keeps the low."""
    with Image.open(path, formats=["PNG"]) as file:
        file.tile = [tile._replace(args=str(tile.args).replace("16B", "16L")) for tile in file.tile]
        return np.asarray(ImageOps.exif_transpose(file))[..., :3]


def _resized_deep(pixels: Array, side: int | None) -> Array:
    if side:
        planes = map(Image.fromarray, pixels.astype(np.float32).transpose(2, 0, 1))
        resized = [plane.resize((side, side), Image.Resampling.BILINEAR) for plane in planes]
        pixels = np.dstack([np.asarray(plane) for plane in resized]).round()
    return pixels.astype(np.uint16)


def _is_transparent(image: Image.Image) -> bool:
    """An alpha channel that is zero throughout is taken to be unused."""
    if not image.has_transparency_data:
        return False
    alpha = np.asarray(image.convert("RGBA"))[..., 3]
    return bool(alpha.min() < 255 and alpha.any())


def _on_background(image: Image.Image) -> Image.Image:
    """On white, as a viewer shows it, or on black if all that is drawn is nearly white."""
    pixels = np.asarray(image := image.convert("RGBA"))
    light = pixels[pixels[..., 3] > pixels[..., 3].max() // 2, :3].min() >= 192
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if light else "white"), image
    )
