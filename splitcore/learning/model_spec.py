"""What the controller finds out about a user's model on real samples.

Workers build the model from this, and so need no samples to do it.
"""

from pydantic import BaseModel


class TraceSpec(BaseModel):
    opaque: list[str] = []
    """The submodules that are called as they are, and not traced through."""
    cuts: list[int] = []
    """Positions among the traced steps."""
    numbers: dict[str, bool] = {}
    """The steps whose result crosses a cut and is no tensor. True for a `torch.Size`."""


class ModelSpec(BaseModel):
    lazy_shapes: dict[str, list[int]] = {}
    attributes: dict[str, list[str]] = {}
    """By module: the attributes that carry over from one training pass to the next."""
    written: list[str] = []
    """The parameters and buffers that a training pass changes."""
    trace: TraceSpec | None = None
    ignored_labels: list[int] = []
