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
_SYSTEM_FILES = "__MACOSX", "Thumbs.db", "desktop.ini"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def files_below(folder: Path) -> list[Path]:
    """Every file except hidden and system files, in the same order on every host."""
    if not folder.is_dir():
        raise SplitbedError(f"data.path: {folder} is not a folder")

    def fail(error: OSError) -> None:
        raise error

    found: list[Path] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_user_file, folders))
        found += (Path(parent, name) for name in sorted(filter(_is_user_file, files)))
        if len(found) > MAX_FILES:
            raise SplitbedError(f"data.path: {folder} holds over {MAX_FILES:,} files")
    return found


def _is_user_file(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FILES


def decode(files: Sequence[Path], side: int | None, on_progress: Callable[[str], None]) -> Array:
    """Decode to shape (images, channels, height, width), with one channel if all images are grey.

    The result is uint8, unless 16-bit images would lose their content in 8 bits. It is then float,
    with the range of all 16-bit images together scaled to 0..1.
    """
    height, width = (side, side) if side else _pixels(files[0], None).shape[:2]
    what, size = f"{len(files):,} images of {width}x{height}", len(files) * height * width
    check_size(what, 3 * size)
    decoded, grey = np.empty((len(files), 3, height, width), np.uint8), True
    images_16_bit: dict[int, Array] = {}
    with ThreadPoolExecutor(host.cores()) as pool:
        for start in range(0, len(files), 256):
            on_progress(f"decoding images: {start:,} of {len(files):,}")
            some = files[start : start + 256]
            for index, pixels in enumerate(pool.map(_pixels, some, [side] * len(some)), start):
                if pixels.shape[:2] != (height, width):
                    raise SplitbedError(
                        f"{files[0]} is {width}x{height} but {files[index]} is "
                        f"{pixels.shape[1]}x{pixels.shape[0]}; set data.image_size, such as to 64"
                    )
                planes = pixels.transpose(2, 0, 1)
                if planes.dtype == np.uint16:
                    images_16_bit[index], planes = planes, planes >> 8
                decoded[index] = planes
                grey &= pixels.shape[2] == 1
    decoded = decoded[:, :1] if grey else decoded
    if not images_16_bit:
        return decoded
    low = min(int(planes.min()) for planes in images_16_bit.values())
    high = max(int(planes.max()) for planes in images_16_bit.values())
    if high == low or (high >= 2**15 and all(map(_survives_8_bits, images_16_bit.values()))):
        return decoded
    check_size(what, 4 * decoded.size)
    floats = decoded / np.float32(255)
    for index, planes in images_16_bit.items():
        floats[index] = (planes - low) / (high - low)
    return floats


def _survives_8_bits(pixels: Array) -> bool:
    """Whether the high bytes alone keep all of a 16-bit image's levels, or at least 32."""
    used = np.bincount(pixels.ravel(), minlength=2**16).reshape(256, 256) > 0
    return int(used.any(axis=1).sum()) >= min(int(used.sum()), 32)


def _pixels(path: Path, side: int | None) -> Array:
    """One image as uint8 or uint16, of shape (height, width, channels)."""
    try:
        # Pillow would hand some other formats to outside programs.
        with Image.open(path, formats=list(_FORMATS)) as file:
            if side:
                file.draft(None, (2 * side, 2 * side))
            is_16_bit_colour = not file.mode.startswith("I") and re.search(
                ";16[BLN]", str(file.tile)
            )
            kind, layout = file.format, [tile.args for tile in file.tile]
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16") or (image.mode == "I" and kind == "PPM"):
            return _resize_16_bit(np.atleast_3d(np.asarray(image)), side)
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no agreed range; save it with 8 or 16")
        if is_16_bit_colour and not _is_transparent(image):
            high = np.asarray(image.convert("RGB"))
            if kind == "PNG" and layout[0] in ("RGB;16B", "RGBA;16B"):
                return _resize_16_bit(high.astype(np.uint16) << 8 | _low_bytes(path), side)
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
    """The low bytes of a 16-bit PNG. Pillow keeps only high bytes, so swap the byte order."""
    with Image.open(path, formats=["PNG"]) as file:
        file.tile = [tile._replace(args=str(tile.args).replace("16B", "16L")) for tile in file.tile]
        return np.asarray(ImageOps.exif_transpose(file))[..., :3]


def _resize_16_bit(pixels: Array, side: int | None) -> Array:
    if side:
        planes = map(Image.fromarray, pixels.astype(np.float32).transpose(2, 0, 1))
        resized = [plane.resize((side, side), Image.Resampling.BILINEAR) for plane in planes]
        pixels = np.dstack([np.asarray(plane) for plane in resized]).round()
    return pixels.astype(np.uint16)


def _is_transparent(image: Image.Image) -> bool:
    """Whether any pixel is transparent. An all-zero alpha channel is treated as unused."""
    if not image.has_transparency_data:
        return False
    alpha = np.asarray(image.convert("RGBA"))[..., 3]
    return bool(alpha.min() < 255 and alpha.any())


def _on_background(image: Image.Image) -> Image.Image:
    """Composite the image on white, or on black if all its opaque pixels are nearly white."""
    pixels = np.asarray(image := image.convert("RGBA"))
    light = pixels[pixels[..., 3] > pixels[..., 3].max() // 2, :3].min() >= 192
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if light else "white"), image
    )
