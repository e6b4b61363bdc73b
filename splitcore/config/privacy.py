"""The `privacy` section of a scenario."""

from typing import Annotated, Self

from pydantic import model_validator

from splitcore.config.fields import Amount, Count, NoneByName, Positive, Section


class Privacy(Section):
    least_head: Count = 1
    """The fewest blocks that a split device keeps before its first cut."""
    least_tail: Count = 1
    """The fewest that it keeps after its second."""
    clip_activations: Annotated[Positive | None, NoneByName] = None
    """The largest L2 norm of one sample's activations, as a device sends them."""
    clip_gradients: Annotated[Positive | None, NoneByName] = None
    """Likewise for the gradient of one sample's own loss."""
    noise: Amount = 0.0
    """Gaussian noise on each clipped value, as a multiple of its clipping norm."""

    @model_validator(mode="after")
    def _noise_has_a_scale(self) -> Self:
        if self.noise and not (self.clip_activations or self.clip_gradients):
            raise ValueError(
                "noise is a multiple of a norm; set clip_activations or clip_gradients"
            )
        return self
