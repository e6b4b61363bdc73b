"""A worker's state for one run: the scenario, the model, and the weights committed so far."""

import torch

from splitcore.learning.network import Weights, build_network
from splitcore.learning.profiling import warm_up
from splitcore.process import compute
from splitcore.scenario import Scenario
from splitcore.schemes import SCHEMES
from splitcore.usercode import UserFiles
from splitcore.wire.link import Link
from splitcore.wire.tensors import layout, receive_tensors, send_tensors
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.wire.v1.worker_pb2 import Configuration


class Node:
    def __init__(self, configuration: Configuration) -> None:
        self.index = configuration.index
        self.edge_addresses = list(configuration.edge_addresses)
        self.scenario = Scenario.model_validate_json(configuration.job.scenario_json)
        self.scheme = SCHEMES[self.scenario.scheme]
        self.weights: Weights = {}
        self.files = UserFiles(configuration.job.files)
        shape, dtype = layout(configuration.sample)
        try:
            self.network = build_network(
                self.scenario, self.files, tuple(shape), configuration.classes
            )
            with self.files.blamed("warming up"):
                for batch_size in configuration.batch_sizes:
                    warm_up(self.network, torch.zeros(batch_size, *shape, dtype=dtype))
        except BaseException:
            self.files.close()
            raise

    async def load(self, link: Link) -> None:
        self.weights, _ = await receive_tensors(link, await link.receive_header())
        await link.send(Header())

    async def fetch(self, link: Link, request: Header) -> None:
        await send_tensors(link, self.network.select(self.weights, request.blocks))

    async def close(self) -> None:
        await compute(self.files.close)
