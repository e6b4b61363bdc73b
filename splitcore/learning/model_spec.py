"""What the controller learns about a user's model by running it on real samples.

Workers rebuild the model from this, so they need no samples.
"""

from pydantic import BaseModel


class TraceSpec(BaseModel):
    """How a traced model is cut into blocks."""

    opaque: list[str] = []
    """The submodules that are called as they are, and not traced through."""
    cuts: list[int] = []
    """Positions among the traced operations."""
    numbers: dict[str, bool] = {}
    """The operations whose non-tensor result crosses a cut. True for a `torch.Size`."""


class ModelSpec(BaseModel):
    """Everything that a worker needs, besides the scenario, to rebuild the split model."""

    lazy_shapes: dict[str, list[int]] = {}
    """The shapes of lazy modules' parameters and buffers, once materialised."""
    attributes: dict[str, list[str]] = {}
    """By module, the attributes that carry over from one training pass to the next."""
    written: list[str] = []
    """The parameters and buffers that a training pass changes."""
    trace: TraceSpec | None = None
    ignored_labels: list[int] = []
