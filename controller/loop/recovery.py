"""What a run falls back on when every edge that holds the model is lost.

That is the last checkpoint, unless a newer one is in memory. While only one edge holds the model,
the controller takes checkpoints in memory as often as 2% of the run's time allows. The client is
sent one only if the model is lost.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple

from splitcore.errors import SplitbedError

REST_FACTOR = 50
"""The run goes on for this many times as long as the last checkpoint in memory took."""

Models = Callable[[], AsyncIterator[tuple[str, bytes]]]


class ModelLost(SplitbedError):
    """Edges are present, but none of them has the training so far."""


class RecoveryPoint(NamedTuple):
    round: int
    models: Models
    unsent: Mapping[str, bytes]
    """The checkpoint's files. Empty if the client has them already."""
