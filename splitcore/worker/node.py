"""A worker's state for one run: the scenario, the model, and the weights committed so far."""

from contextlib import suppress

from splitcore import heap
from splitcore.courses import Trace
from splitcore.learning.building import rebuild_network, trained_sizes
from splitcore.learning.coding import Coder
from splitcore.learning.model_spec import ModelSpec
from splitcore.learning.models import Task
from splitcore.learning.network import Weights, without_state
from splitcore.learning.optimizer import fresh_state
from splitcore.learning.processor import Processor
from splitcore.learning.profiling import warm_up
from splitcore.learning.reference_workload import HostSpeed
from splitcore.process import compute
from splitcore.scenario import Scenario
from splitcore.scheduling import take_long_turns
from splitcore.schemes import SCHEMES
from splitcore.usercode import UserFiles
from splitcore.wire.link import Link
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.wire.v1.worker_pb2 import Configuration


class Node:
    def __init__(self, configuration: Configuration) -> None:
        self.measures = configuration.measures
        self.index = configuration.index
        self.scenario = Scenario.model_validate_json(configuration.job.scenario_json)
        take_long_turns(self.scenario.clock == "virtual")
        self.scheme = SCHEMES[self.scenario.scheme]
        self.weights: Weights = {}
        self.traces = {
            name: Trace(name, trace.lengths_s[:], trace.rates_bps[:])
            for name, trace in configuration.traces.items()
        }
        self.processor = Processor(configuration.processor)
        self.files = UserFiles(configuration.job.files)
        try:
            self._prepare(configuration)
        except BaseException:
            self.files.close()
            raise
        heap.return_freed_memory()
        self.host_speed = HostSpeed(self.processor)

    def _prepare(self, configuration: Configuration) -> None:
        task = Task(tuple(configuration.shape), configuration.classes, configuration.tokens)
        spec = ModelSpec.model_validate_json(configuration.model_spec_json or "{}")
        self.network = network = rebuild_network(self.scenario, self.files, task, spec)
        self.coder = Coder(self.scenario, self.files)
        self.coder.codings(self.processor.device)
        with self.files.blamed("warming up"):
            network.move_to(self.processor)
            for size in sorted(trained_sizes(self.scenario, configuration.batch_sizes)):
                self._warm_up(task, size)
        network.forget_initial()

    def _warm_up(self, task: Task, batch_size: int) -> None:
        """A node with no samples tries noise. If the model rejects that, the node is left to warm
        up in the controller's uncommitted first round."""
        with suppress(Exception):
            warm_up(self.network, self.network.fitted(task.noise(batch_size)))

    async def load(self, link: Link) -> None:
        weights, _ = await receive_tensors(link, await link.receive_header())
        self.weights = self.processor.placed(weights)
        if not self.scheme.averages:
            trainable = [name for name in weights if name in self.network.trainable]
            self.weights = fresh_state(self.weights, trainable, self.scenario.train) | self.weights
        await link.send(Header())

    async def fetch(self, link: Link, request: Header) -> None:
        asked = without_state(self.network.select(self.weights, request.blocks))
        await send_tensors(link, self.weights if request.whole else asked)

    async def close(self) -> None:
        await compute(self.files.close)
