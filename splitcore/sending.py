"""The sections of a scenario that change what crosses a link: `codec` and `privacy`."""

from typing import Annotated, Any, Self

from pydantic import Field, model_serializer, model_validator

from splitcore.errors import nearest, unknown
from splitcore.fields import (
    Amount,
    Choice,
    Count,
    NoneByName,
    Positive,
    Section,
)

CODEC_NAMES = "fp32", "fp16", "bf16", "int8", "int4", "topk"
_Leg = Annotated[Choice | None, Field(examples=list(CODEC_NAMES))]


class Codec(Choice):
    """One codec for everything, unless a leg names another, as in `codec: {name: fp16, updates:
    int8}`."""

    activations: _Leg = None
    """For activations, instead of the one that `name` says."""
    gradients: _Leg = None
    """Likewise for their gradients."""
    updates: _Leg = None
    """Likewise for model updates."""

    @property
    def legs(self) -> dict[str, Choice]:
        own = Choice(name=self.name, **self.options)
        return {leg: getattr(self, leg) or own for leg in ("activations", "gradients", "updates")}

    @model_validator(mode="before")
    @classmethod
    def _lossless_unless_named(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        for key in given.keys() - cls.model_fields.keys():
            if nearest(key, cls.model_fields):
                raise ValueError(unknown("key", key, cls.model_fields))
        return {"name": "fp32"} | given

    @model_serializer
    def _to_bare_name(self) -> Any:
        stated = {leg: c.model_dump() for leg, c in self.legs.items() if getattr(self, leg)}
        return (
            {"name": self.name, **self.options, **stated} if self.options or stated else self.name
        )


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
