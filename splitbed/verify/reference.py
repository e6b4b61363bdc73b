"""The reference implementation of the seven schemes: whole modules and `torch.optim`, in one
process.

Nothing is split here. Each model is a new call of the user's function, and is run as `model(x)`.
From a run's records, a replay takes only which device trained on which edge, at which cuts, and
which edges exchanged models. It shares only inputs with the services: the loss, the shards, the
learning rate, each block's state names, and each micro-batch's rows, random numbers and fraction of
the loss. Means are summed in the services' order, because Adam or a deep model quickly amplifies
rounding differences.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from controller.run.workload import Workload
from splitbed.verify.random_draws import same_draws
from splitbed.verify.replica import Replica, WeightState
from splitcore.config.scenario import Scenario
from splitcore.learning.compute_device import seed_generators
from splitcore.learning.model_factory import call_model_function
from splitcore.learning.models import Task
from splitcore.learning.split_model import scores_of
from splitcore.learning.state.encoding import is_encoded, mean_of_encoded
from splitcore.schedule.schemes import parts
from splitcore.seeds import backward_seed, batch_rows, model_seed

Placement = dict[int, tuple[int, tuple[int, ...]]]
"""By device: its edge and its cuts."""


def mean(copies: Sequence[tuple[WeightState, float]], name: str = "") -> tuple[WeightState, float]:
    """The mean of a weight's copies, weighted by their sample counts, and the total count."""
    if is_encoded(name):
        value = mean_of_encoded([(state["value"], num_samples) for state, num_samples in copies])
        return {"value": value}, sum(num_samples for _, num_samples in copies)
    (result, total), *others = [c for c in copies if c[0]["value"].numel()] or copies
    exact = {key: t if t.is_floating_point() else t.double() for key, t in result.items()}
    exact = {key: t.to(torch.promote_types(t.dtype, torch.float32)) for key, t in exact.items()}
    for state, num_samples in others:
        total += num_samples
        for key, tensor in exact.items():
            if not torch.equal(other := state[key].to(tensor.dtype), tensor):
                exact[key] = tensor.lerp(other, num_samples / total)
    return {
        key: (exact[key] if t.is_floating_point() else exact[key].round()).to(t.dtype, copy=True)
        for key, t in result.items()
    }, total


Cluster = dict[str, tuple[WeightState, float]]
"""What an edge sends its neighbours: each weight, and the number of samples it was trained on."""


class Replay:
    """Repeats a run's training from its records, round by round."""

    def __init__(self, scenario: Scenario, workload: Workload, saved: Collection[int] = ()) -> None:
        """`saved` lists the rounds whose checkpoints some node is later restored from."""
        assert workload.model_and_data is not None
        self._scenario, self._model_and_data = scenario, workload.model_and_data
        self._split_model = workload.model_and_data.split_model
        self._scratch_replica = self._replica()
        """Reused for each device in turn, in schemes where devices start from the edge's model."""
        self.initial = {n: t.detach().clone() for n, t in self._scratch_replica.values().items()}
        self._all = list(self.initial)
        self._edges: list[Replica] = []
        self._devices: dict[int, Replica] = {}
        self._placed: Placement = {}
        self._device_records: Sequence[Mapping[str, Any]] = ()
        self._round = 0
        self._saved: dict[int, tuple[list[Replica], dict[int, Replica], Placement]]
        self._saved = dict.fromkeys(saved, ([], {}, {}))

    def replay_round(self, record: Mapping[str, Any]) -> None:
        """Replay one line of rounds.jsonl."""
        self._round, self._device_records = record["round"], record["devices"]
        self._sample_counts = [line["samples"] for line in self._device_records]
        self._edges += (self._replica() for _ in record["edges"][len(self._edges) :])
        self._restore(record)
        lines = dict(enumerate(self._device_records))
        plan: Placement = {
            device: (int(line["edge"].removeprefix("edge-")), tuple(line["cuts"] or ()))
            for device, line in lines.items()
            if line["edge"]
        }
        train = {"sl": self._train_sequential}.get(self._scenario.scheme, self._train_fedavg)
        if self._scenario.scheme in ("psl", "u-psl"):
            train = self._train_shared_body
            self._migrate_blocks({d: plan[d] for d in plan if lines[d]["placed"]})
        clusters: list[Cluster] = []
        for index, edge in enumerate(self._edges):
            finished = [d for d in plan if plan[d][0] == index and lines[d]["status"] == "ok"]
            clusters.append(train(edge, finished) if finished else {})
        for index, line in enumerate(record["edges"]):
            senders = (int(each["from"].removeprefix("edge-")) for each in line["received"])
            received = [clusters[other] for other in sorted([index, *senders])]
            self._merge_neighbours(index, received, momentum=not line.get("catching_up"))
        if self._round in self._saved:
            edges = [edge.clone() for edge in self._edges]
            devices = {device: replica.clone() for device, replica in self._devices.items()}
            self._saved[self._round] = edges, devices, dict(self._placed)

    def models(self, lost: Collection[str] = ()) -> dict[str, Replica]:
        """The final models by owner. A device whose edge is lost takes the first edge's body."""
        edges = {i: edge for i, edge in enumerate(self._edges) if f"edge-{i}" not in lost}
        if not self._placed:
            return {f"edge-{index}": edge for index, edge in edges.items()}
        here = [device for device in self._placed if f"device-{device}" not in lost]
        for device in here:
            edge = edges.get(self._placed[device][0]) or edges[min(edges)]
            self._devices[device].load(edge.weight_states(self._body(device)))
        return {f"device-{device}": self._devices[device] for device in here}

    def _restore(self, record: Mapping[str, Any]) -> None:
        """Reset each node that returns in this round to its state at a checkpoint."""
        for index, line in enumerate(record["edges"]):
            if (at := line.get("restored_from")) is not None:
                source = int(line.get("inherited_from", line["id"]).removeprefix("edge-"))
                self._edges[index] = self._saved[at][0][source].clone() if at else self._replica()
        for device, line in enumerate(record["devices"]):
            if (at := line.get("restored_from")) is not None:
                self._devices.pop(device, None)
                self._placed.pop(device, None)
                if at and device in self._saved[at][2]:
                    self._devices[device] = self._saved[at][1][device].clone()
                    self._placed[device] = self._saved[at][2][device]

    def _train_fedavg(self, edge: Replica, devices: list[int]) -> Cluster:
        """FedAvg, for fl, sfl, u-sfl and sd-hfsl. The cuts do not affect the result."""
        trained, replica = [], self._scratch_replica
        start = {name: {"value": value.detach()} for name, value in edge.values().items()}
        for device in devices:
            replica.reset_optimizer()
            replica.load(start)
            self._train(replica, device)
            state = {name: value.detach() for name, value in replica.values().items()}
            trained.append((state, self._sample_counts[device]))
        return {
            n: mean([({"value": state[n]}, num_samples) for state, num_samples in trained], n)
            for n in self._all
        }

    def _train_sequential(self, edge: Replica, devices: list[int]) -> Cluster:
        """Sequential training, for sl: one device's batches after another's."""
        for device in devices:
            self._train(edge, device)
        num_samples = sum(self._sample_counts[device] for device in devices)
        return {
            name: mean([(state, num_samples)], name)
            for name, state in edge.weight_states(self._all).items()
        }

    def _train_shared_body(self, edge: Replica, devices: list[int]) -> Cluster:
        """For psl and u-psl: devices step their own blocks, and the edge steps one shared body.

        The body's gradient is the mean over the devices, weighted by batch size.
        """
        bodies = {device: self._body(device) for device in devices}
        for step in range(self._scenario.train.local_steps):
            gradients: dict[str, list[tuple[WeightState, float]]] = {}
            for device, body in bodies.items():
                own = self._devices[device]
                own.load(edge.weight_states(n for n in body if step == 0 or n in edge.parameters))
                self._backward(own, device, step)
                for name in own.parameters.keys() & body:
                    if (gradient := own.parameters[name].grad) is not None:
                        # Average the value too, since a weight constraint may have changed it.
                        entry = {
                            "value": own.parameters[name].detach(),
                            "grad": gradient.to_dense(),
                        }
                        size = self._device_records[device]["batch_size"]
                        gradients.setdefault(name, []).append((entry, size))
                        own.parameters[name].grad = None
                own.step(self._scenario.lr(self._round))
            for name, entries in gradients.items():
                parameter, (merged, _) = edge.parameters[name], mean(entries)
                parameter.data, parameter.grad = merged["value"], merged["grad"]
            edge.step(self._scenario.lr(self._round))
        copies: dict[str, list[tuple[WeightState, float]]] = {}
        for device, body in bodies.items():
            state = self._devices[device].weight_states(body)
            state |= edge.weight_states(edge.parameters.keys() & body)
            for name in body:
                copies.setdefault(name, []).append((state[name], self._sample_counts[device]))
        return {name: mean(states, name) for name, states in copies.items()}

    def _migrate_blocks(self, plan: Placement) -> None:
        """Migrate blocks. A device copies the edge's, and an edge averages the copies in use."""
        self._devices |= {device: self._replica() for device in plan if device not in self._devices}
        self._placed = plan | self._placed
        before = {device: set(self._body(device)) for device in self._placed}
        self._placed |= plan
        resident: dict[tuple[int, str], float] = {}
        given: dict[tuple[int, str], list[tuple[WeightState, float]]] = {}
        for device, (edge, _) in sorted(self._placed.items()):
            own, now = self._devices[device], set(self._body(device))
            num_samples = self._sample_counts[device]
            own.load(self._edges[edge].weight_states(before[device] - now))
            for name in now & before[device]:
                resident[edge, name] = resident.get((edge, name), 0) + num_samples
            for name, state in own.weight_states(now - before[device]).items():
                given.setdefault((edge, name), []).append((state, num_samples))
        for (edge, name), copies in given.items():
            if (edge, name) in resident:
                copies.insert(
                    0, (self._edges[edge].weight_states([name])[name], resident[edge, name])
                )
            self._edges[edge].load({name: mean(copies, name)[0]})

    def _merge_neighbours(self, index: int, clusters: list[Cluster], *, momentum: bool) -> None:
        """Average an edge's model with those that it received, and apply server momentum."""
        edge, names = self._edges[index], {*cluster for cluster in clusters}
        merged = {
            n: mean([cluster[n] for cluster in clusters if n in cluster], n)[0] for n in names
        }
        if momentum and self._scenario.train.server_momentum:
            for name in edge.parameters.keys() & names:
                parameter = edge.parameters[name]
                parameter.grad = parameter.detach() - merged.pop(name)["value"]
            edge.server.step()
            edge.server.zero_grad()
        edge.load(merged)

    def _train(self, replica: Replica, device: int) -> None:
        for step in range(self._scenario.train.local_steps):
            self._backward(replica, device, step)
            replica.step(self._scenario.lr(self._round))

    def _backward(self, replica: Replica, device: int, step: int) -> None:
        address = self._scenario.seed, device, self._round, step
        shard = self._model_and_data.rows_by_shard[self._device_records[device]["shard"]]
        rows = shard[batch_rows(*address, len(shard), self._device_records[device]["batch_size"])]
        count = self._scenario.train.micro_batches if self._device_records[device]["cuts"] else 1
        split_model, data = self._split_model, self._model_and_data.dataset.train
        pieces = np.array_split(rows, min(count, len(rows)))
        batches = [split_model.batch(data, piece, model_seed(*address)) for piece in pieces]
        portions = split_model.loss_fractions([labels for _, labels in batches])
        for index, (samples, labels) in enumerate(batches):
            seed = model_seed(*address, index)
            with same_draws(split_model, replica.values(), samples, seed):
                scores = scores_of(replica.model(samples.clone()))
                loss_fraction = portions[index] if split_model.loss_denominator(labels) else 0
                loss = split_model.scaled_loss(scores, labels, loss_fraction)
            seed_generators(backward_seed(seed, len(split_model.blocks)))
            torch.autograd.backward(loss)

    def _body(self, device: int) -> list[str]:
        return self._split_model.names(
            parts(self._placed[device][1], len(self._split_model.blocks))[1]
        )

    def _replica(self) -> Replica:
        return Replica(self._build, self._scenario.train, self._split_model.spec.attributes)

    def _build(self) -> nn.Module:
        dataset = self._model_and_data.dataset
        task = Task(dataset.train.x.shape[1:], dataset.classes, dataset.tokens)
        model, _ = call_model_function(self._scenario, self._model_and_data.files, task)
        kept_in_eval = [each for each in model.modules() if model.training and not each.training]
        if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
            with torch.no_grad():
                model.eval()(self._split_model.batch(dataset.train, slice(4))[0])
        model.train()
        for module in kept_in_eval:
            module.training = False
        return model
