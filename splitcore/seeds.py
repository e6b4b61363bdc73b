"""Seeds for every random draw, derived from the run's seed, a purpose, and the node and round.

No generator is shared or reused, so a draw does not depend on earlier draws, on which planner runs,
or on the order in which workers answer.
"""

import hashlib
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Purpose(IntEnum):
    """What a draw is for. The values are part of the seed, so changing one changes results."""

    NODE = 1
    CONTEXT = 2
    NOISE = 3
    PARTITION = 4
    BATCH = 5
    PLACE = 6
    FADING = 7
    CONTEXT_SEQUENCE = 8
    SLOWDOWN = 9
    BACKHAUL = 10
    PLANNER = 11
    FAULT = 12


def generator(seed: int, purpose: Purpose, *address: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *address)))


def batch_rows(
    seed: int, device: int, round_number: int, local_step: int, shard_size: int, batch_size: int
) -> NDArray[np.int64]:
    """The positions of one batch in a device's shard, drawn without replacement."""
    if batch_size >= shard_size:
        return np.arange(shard_size)
    draws = generator(seed, Purpose.BATCH, device, round_number, local_step)
    return draws.choice(shard_size, batch_size, replace=False)


def model_seed(
    seed: int, device: int, round_number: int, local_step: int, micro_batch: int = 0
) -> int:
    """The seed for a model's draws on one batch, such as dropout. Block b uses this seed + b."""
    address = f"{seed} {device} {round_number} {local_step}".encode()
    return int.from_bytes(hashlib.blake2b(address, digest_size=4).digest()) + 1000 * micro_batch


def backward_seed(seed: int, last_block: int) -> int:
    """The seed for gradient hooks' draws in a backward pass that starts at `last_block`."""
    return seed + 500 + last_block
