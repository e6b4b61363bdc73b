"""The `codec` section of a scenario."""

from typing import Annotated, Any

from pydantic import Field, model_serializer, model_validator

from splitcore.config.fields import PluginSpec
from splitcore.errors import nearest, unknown

CODEC_NAMES = "fp32", "fp16", "bf16", "int8", "int4", "topk"
_Leg = Annotated[PluginSpec | None, Field(examples=list(CODEC_NAMES))]


class CodecConfig(PluginSpec):
    """One codec for everything, unless a leg names another, as in `codec: {name: fp16, updates:
    int8}`."""

    activations: _Leg = None
    """For activations, instead of the one that `name` says."""
    gradients: _Leg = None
    """Likewise for their gradients."""
    updates: _Leg = None
    """Likewise for model updates."""

    @property
    def by_tensor_kind(self) -> dict[str, PluginSpec]:
        own = PluginSpec(name=self.name, **self.options)
        return {
            tensor_kind: getattr(self, tensor_kind) or own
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
        stated = {
            tensor_kind: c.model_dump()
            for tensor_kind, c in self.by_tensor_kind.items()
            if getattr(self, tensor_kind)
        }
        return (
            {"name": self.name, **self.options, **stated} if self.options or stated else self.name
        )
