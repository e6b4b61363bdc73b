"""A worker's state for one run: the scenario, the model, and the weights committed so far."""

from contextlib import suppress

from splitcore.codecs.apply import CodecSet
from splitcore.config.scenario import Scenario
from splitcore.learning.compute_device import ComputeDevice
from splitcore.learning.model_factory import rebuild_split_model, trained_sizes
from splitcore.learning.model_spec import ModelSpec
from splitcore.learning.models import Task
from splitcore.learning.optimizer import fresh_state
from splitcore.learning.split_model import Weights, without_optimizer_state
from splitcore.profiling.profiler import warm_up
from splitcore.profiling.reference_workload import HostSpeed
from splitcore.runtime import malloc_tuning
from splitcore.runtime.cpu_timeslice import set_batch_scheduling
from splitcore.runtime.process import compute
from splitcore.schedule.schemes import SCHEMES
from splitcore.usercode import UserFiles
from splitcore.wire.framing import FrameStream
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.wire.v1.worker_pb2 import Configuration
from splitcore.world.links import BandwidthTrace


class Node:
    """The base of `Device` and `Edge`. Constructing one builds the model and warms it up."""

    def __init__(self, configuration: Configuration) -> None:
        self.measures = configuration.measures
        """Whether a computation's duration comes from its CPU time, and not from the cost model."""
        self.index = configuration.index
        self.scenario = Scenario.model_validate_json(configuration.job.scenario_json)
        set_batch_scheduling(self.scenario.clock == "virtual")
        self.scheme = SCHEMES[self.scenario.scheme]
        self.weights: Weights = {}
        self.traces = {
            name: BandwidthTrace(name, trace.lengths_s[:], trace.rates_bps[:])
            for name, trace in configuration.traces.items()
        }
        self.processor = ComputeDevice(configuration.processor)
        self.files = UserFiles(configuration.job.files)
        try:
            self._prepare(configuration)
        except BaseException:
            self.files.close()
            raise
        malloc_tuning.return_freed_memory()
        self.host_speed = HostSpeed(self.processor)

    def _prepare(self, configuration: Configuration) -> None:
        task = Task(tuple(configuration.shape), configuration.classes, configuration.tokens)
        spec = ModelSpec.model_validate_json(configuration.model_spec_json or "{}")
        self.split_model = split_model = rebuild_split_model(self.scenario, self.files, task, spec)
        self.codec_set = CodecSet(self.scenario, self.files)
        self.codec_set.codec_costs(self.processor.device)
        with self.files.wrap_user_errors("warming up"):
            split_model.move_to(self.processor)
            for size in sorted(trained_sizes(self.scenario, configuration.batch_sizes)):
                self._warm_up(task, size)
        split_model.free_initial_weights()

    def _warm_up(self, task: Task, batch_size: int) -> None:
        """Warm up on noise, since an edge has no samples.

        If the model rejects noise, the controller's uncommitted warm-up round does the job instead.
        """
        with suppress(Exception):
            warm_up(self.split_model, self.split_model.to_model_dtype(task.noise(batch_size)))

    async def load(self, link: FrameStream) -> None:
        """Receive the weights to start from, and acknowledge with an empty frame."""
        weights, _ = await receive_tensors(link, await link.receive_header())
        self.weights = self.processor.to_device(weights)
        if not self.scheme.averages:
            trainable = [name for name in weights if name in self.split_model.trainable]
            self.weights = fresh_state(self.weights, trainable, self.scenario.train) | self.weights
        await link.send(Header())

    async def fetch(self, link: FrameStream, request: Header) -> None:
        """Send the requested blocks' committed weights, or all state for a checkpoint."""
        requested = without_optimizer_state(self.split_model.select(self.weights, request.blocks))
        await send_tensors(link, self.weights if request.whole else requested)

    async def close(self) -> None:
        await compute(self.files.close)
