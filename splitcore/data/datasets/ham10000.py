"""HAM10000, as Harvard Dataverse or Kaggle publish it: a table, and images in any folders.

A lesion can have several images, so the test set takes whole lesions.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from splitcore.data import image_io
from splitcore.data.csv_table import column, from_header, read_rows
from splitcore.data.dataset import Dataset, Samples, holdout_mask
from splitcore.errors import SplitbedError

CLASSES = "akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"
SIDE = 64
_TABLES = "ham10000_metadata.csv", "ham10000_metadata.tab", "ham10000_metadata"
_COLUMNS = ["image_id", "lesion_id", "dx"]


def find(root: Path) -> list[Path]:
    """The metadata table, then the images. Kaggle's duplicate of each image is skipped."""
    files = image_io.files_below(root)
    table = next((f for name in _TABLES for f in files if f.name.lower() == name), None)
    if table is None:
        raise SplitbedError(f"data.path: there is no HAM10000_metadata.csv or .tab in {root}")
    by_id = {file.stem.upper(): file for file in reversed(files) if image_io.is_image(file)}
    return [table, *(by_id[image] for image in sorted(by_id) if image.startswith("ISIC_"))]


def read(files: Sequence[Path], side: int | None, on_progress: Callable[[str], None]) -> Dataset:
    table, rows = files[0], _rows(files[0])
    images = {file.stem.upper(): file for file in files[1:]}
    if not (used := sorted(rows.keys() & images.keys())):
        raise SplitbedError(
            f"{table}: none of its {len(rows):,} rows has an image; unpack the images beside it"
        )
    notes = []
    if imageless := len(rows) - len(used):
        notes.append(f"{imageless:,} of the {len(rows):,} rows of {table.name} have no image")
    if unlisted := len(images) - len(used):
        notes.append(f"{unlisted:,} images have no row in {table.name}")
    labels = np.array([CLASSES.index(rows[image][1]) for image in used])
    test = holdout_mask(
        labels, np.unique([rows[image][0] for image in used], return_inverse=True)[1]
    )
    if test.all():
        raise SplitbedError(f"{table}: too few lesions have an image to both train and test on")
    samples = Samples(image_io.decode([images[i] for i in used], side or SIDE, on_progress), labels)
    return Dataset(samples.subset(~test), samples.subset(test), CLASSES, tuple(notes))


def _rows(table: Path) -> dict[str, tuple[str, str]]:
    """Each image's lesion and diagnosis."""
    try:
        header, *body = from_header(read_rows(table.read_text("utf-8-sig")), _COLUMNS)
        columns = [column(header, name) for name in _COLUMNS]
    except UnicodeDecodeError:
        raise SplitbedError(f"{table} is not text in UTF-8") from None
    except ValueError as problem:
        raise SplitbedError(f"{table}: {problem}") from None
    rows: dict[str, tuple[str, str]] = {}
    for number, cells in body:
        image, lesion, diagnosis = (cells[each] if each < len(cells) else "" for each in columns)
        row = lesion.upper(), diagnosis.lower()
        if not (image or lesion or diagnosis):
            continue
        if not (image and lesion and row[1] in CLASSES):
            raise SplitbedError(
                f"{table}, line {number}: it needs an image_id, a lesion_id and a dx among "
                f"{', '.join(CLASSES)}, not {image!r}, {lesion!r} and {diagnosis!r}"
            )
        if rows.setdefault(image.upper(), row) != row:
            raise SplitbedError(f"{table}, line {number}: {image} conflicts with an earlier row")
    return rows
