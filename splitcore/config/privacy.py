"""The `privacy` section of a scenario."""

from typing import Annotated, Self

from pydantic import model_validator

from splitcore.config.fields import Amount, Count, NoneByName, Positive, Section


class Privacy(Section):
    """Limits on what a device's activations and gradients reveal."""

    least_head: Count = 1
    """The minimum number of blocks that a split device keeps before its first cut."""
    least_tail: Count = 1
    """The minimum number of blocks that a split device keeps after its second cut."""
    clip_activations: Annotated[Positive | None, NoneByName] = None
    """The maximum L2 norm of one sample's activations, as a device sends them."""
    clip_gradients: Annotated[Positive | None, NoneByName] = None
    """The maximum L2 norm of the gradient of one sample's own loss, as a device sends it."""
    noise: Amount = 0.0
    """The standard deviation of Gaussian noise on each clipped value, as a multiple of the clipping
    norm."""

    @model_validator(mode="after")
    def _noise_has_a_scale(self) -> Self:
        if self.noise and not (self.clip_activations or self.clip_gradients):
            raise ValueError(
                "noise is a multiple of a norm; set clip_activations or clip_gradients"
            )
        return self
