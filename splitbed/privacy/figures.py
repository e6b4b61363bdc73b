"""An audit's figures: the smashed data beside the inputs, and each measure against the cut."""

import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from splitbed.display.palette import BLACK, BLUE, GREEN, GREY, ORANGE
from splitbed.display.plotting import save, tidy, whole_numbers
from splitbed.privacy.audit import BARE, CORRELATION, GUESSES, Audit

_TILE, _GAP = 96, 6
"""A sample's side and the gap between samples, in pixels."""
_TITLE = {"loc": "left", "fontsize": 10, "fontweight": "bold"}


def draw(audit: Audit, folder: Path) -> None:
    for name, figure in ("smashed", _smashed(audit)), ("leakage", _leakage(audit)):
        for suffix in "pdf", "png":
            save(figure, folder / f"{name}.{suffix}")


def _smashed(audit: Audit) -> Figure:
    forms, cuts = len(audit.smashed), list(audit.smashed[BARE])
    size = 1.3 + 0.62 * len(audit.inputs) * forms, 0.4 + 0.66 * (len(cuts) + 1)
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(cuts) + 1, forms, squeeze=False)
    for column, (form, by_cut) in zip(grid.T, audit.smashed.items(), strict=True):
        column[0].set_title(f"Smashed data, {form}" if forms > 1 else "Smashed data", **_TITLE)
        for axes, samples in zip(column, [audit.inputs, *by_cut.values()], strict=True):
            axes.imshow(_strip(samples).numpy(), interpolation="nearest")
            axes.set(xticks=[], yticks=[], frame_on=False)
    labels = ["input", *(f"cut {cut}: {audit.blocks[cut - 1]:.24}" for cut in cuts)]
    for axes, label, samples in zip(
        grid[:, 0], labels, [audit.inputs, *audit.smashed[BARE].values()], strict=True
    ):
        text = f"{label}\n{'x'.join(map(str, samples.shape[1:]))}"
        axes.set_ylabel(text, rotation=0, ha="right", va="center", fontsize=8.5, parse_math=False)
    return figure


def _strip(samples: Tensor) -> Tensor:
    """Tile the samples side by side as RGB from 0 to 1. Shape (height, width, 3)."""
    if not samples.is_floating_point():  # token ids go down the page, as their embeddings do
        samples = samples.reshape(len(samples), -1, 1)
    pictures = _as_pictures(samples.float().nan_to_num(0, 0, 0))
    low, high = pictures.amin((1, 2, 3), True), pictures.amax((1, 2, 3), True)
    pictures = ((pictures - low) / (high - low)).nan_to_num(0).expand(-1, 3, -1, -1)
    tiles = functional.interpolate(pictures, (_TILE, _TILE), mode="nearest-exact")
    return torch.cat(list(functional.pad(tiles, (0, _GAP), value=1)), dim=2).permute(1, 2, 0)


def _as_pictures(samples: Tensor) -> Tensor:
    """Reshape to (samples, 1 or 3, height, width). More channels are reduced to 3 by PCA."""
    if samples.dim() <= 2:  # a vector is folded into rows
        flat = samples.reshape(len(samples), -1)
        side = math.ceil(math.sqrt(flat.shape[1]))
        padded = functional.pad(flat, (0, -flat.shape[1] % side), value=flat.min().item())
        return padded.view(len(flat), 1, -1, side)
    maps = samples.reshape(len(samples), -1, *samples.shape[-2:])
    if maps.shape[1] <= 3:
        return maps if maps.shape[1] == 3 else maps.mean(dim=1, keepdim=True)
    pixels = maps.movedim(1, -1) - maps.mean(dim=(0, 2, 3))
    _, _, directions = torch.linalg.svd(pixels.flatten(0, 2), full_matrices=False)
    components: Tensor = pixels @ directions[:3].T
    return components.movedim(-1, 1)


def _leakage(audit: Audit) -> Figure:
    figure = Figure((9.4, 4.1), layout="constrained")
    inputs, labels = figure.subplots(1, 2)
    looks = {
        CORRELATION: (inputs, BLACK, "o"),
        GUESSES["gradients"]: (labels, ORANGE, "s"),
        GUESSES["activations"]: (labels, BLUE, "D"),
        GUESSES["body"]: (labels, GREEN, "^"),
    }
    for measure, (axes, colour, marker) in looks.items():
        for form in audit.smashed:
            if series := audit.series(measure, form):
                axes.plot(
                    list(series),
                    list(series.values()),
                    "-" if form == BARE else "--",
                    label=f"{measure}, {form}" if len(audit.smashed) > 1 else measure,
                    color=colour,
                    marker=marker,
                    markerfacecolor=colour if form == BARE else "white",
                    linewidth=1.5,
                    markersize=4,
                )
    labels.axhline(audit.majority, color=GREY, linestyle=":", label="majority class")
    inputs.set_title("What the smashed data says of the input", **_TITLE)
    labels.set_title("What the edge can guess of the labels", **_TITLE)
    inputs.set_ylabel("squared distance correlation")
    labels.set_ylabel("accuracy on held-out samples")
    last = len(audit.blocks) - 1
    for axes in inputs, labels:
        axes.set(xlabel="cut", xlim=(0.7, last + 0.3), ylim=(-0.05, 1.05))
        axes.xaxis.set_major_locator(whole_numbers(16))
        tidy(axes)
    columns = 5 if len(audit.smashed) == 1 else 3
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=8.5)
    return figure
