"""The `codec` section of a scenario."""

from typing import Annotated, Any

from pydantic import Field, model_serializer, model_validator

from splitcore.config.fields import PluginSpec
from splitcore.errors import nearest, unknown

CODEC_NAMES = "fp32", "fp16", "bf16", "int8", "int4", "topk"
_OptionalCodec = Annotated[PluginSpec | None, Field(examples=list(CODEC_NAMES))]


class CodecConfig(PluginSpec):
    """One codec for every kind of tensor, unless a kind names its own, as in `codec: {name: fp16,
    updates: int8}`."""

    activations: _OptionalCodec = None
    """The codec for activations, instead of `name`."""
    gradients: _OptionalCodec = None
    """The codec for the activations' gradients, instead of `name`."""
    updates: _OptionalCodec = None
    """The codec for model updates, instead of `name`."""

    @property
    def by_tensor_kind(self) -> dict[str, PluginSpec]:
        default = PluginSpec(name=self.name, **self.options)
        return {
            tensor_kind: getattr(self, tensor_kind) or default
            for tensor_kind in ("activations", "gradients", "updates")
        }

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
        overrides = {
            tensor_kind: codec.model_dump()
            for tensor_kind, codec in self.by_tensor_kind.items()
            if getattr(self, tensor_kind)
        }
        return (
            {"name": self.name, **self.options, **overrides}
            if self.options or overrides
            else self.name
        )
