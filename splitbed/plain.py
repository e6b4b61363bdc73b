"""The seven schemes in plain PyTorch: whole modules, `backward` and `torch.optim`, in one process.

Nothing is split here. A replay takes from a run's records only who trained where, at which cuts,
and which edges heard each other. It shares with the services only their inputs: the model, the
loss, the shards, the learning rate, and each micro-batch's rows, seed and portion. Means are
summed in the services' order, because Adam or a deep network soon magnifies a different rounding.
"""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from controller.workload import Workload
from splitcore.learning.network import Network
from splitcore.recipe import Train
from splitcore.scenario import Scenario
from splitcore.schemes import parts
from splitcore.seeds import batch_rows, model_seed

Placement = dict[int, tuple[int, tuple[int, ...]]]
"""By device: its edge and its cuts."""
Held = dict[str, Tensor]
"""One weight's value, and whatever the optimizer keeps for it."""


def mean(copies: Sequence[tuple[Held, float]]) -> tuple[Held, float]:
    (result, total), *others = copies
    exact = {key: t if t.is_floating_point() else t.double() for key, t in result.items()}
    exact = {key: t.to(torch.promote_types(t.dtype, torch.float32)) for key, t in exact.items()}
    for held, mass in others:
        total += mass
        for key, tensor in exact.items():
            if not torch.equal(other := held[key].to(tensor.dtype), tensor):
                exact[key] = tensor.lerp(other, mass / total)
    return {
        key: (exact[key] if t.is_floating_point() else exact[key].round()).to(t.dtype, copy=True)
        for key, t in result.items()
    }, total


class Replica:
    """A whole model and its optimizer."""

    def __init__(self, network: Network, train: Train) -> None:
        self.model, self.blocks = copy.deepcopy((network.model, network.blocks))
        self.parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        options: dict[str, Any] = {"lr": train.lr, "weight_decay": train.weight_decay}
        self.optimizer: torch.optim.Optimizer
        if train.optimizer == "sgd":
            options["momentum"] = train.momentum
            self.optimizer = torch.optim.SGD(self.parameters.values(), **options)
        else:
            kind = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
            self.optimizer = kind(
                self.parameters.values(), betas=train.betas, eps=train.eps, **options
            )
        self.server = torch.optim.SGD(self.parameters.values(), 1, train.server_momentum)
        # torch makes this state at the first step, but blocks can move before theirs.
        for parameter in self.parameters.values():
            state = {slot: torch.zeros_like(parameter) for slot in train.state_slots}
            self.optimizer.state[parameter] = state
            if train.optimizer != "sgd":
                state["step"] = torch.zeros(())

    def twin(self) -> Replica:
        return copy.deepcopy(self)

    def held(self, names: Iterable[str]) -> dict[str, Held]:
        tensors = self.model.state_dict(keep_vars=True)
        state = self.optimizer.state
        return {n: {"value": tensors[n].detach(), **state.get(tensors[n], {})} for n in names}

    def put(self, new: Mapping[str, Held]) -> None:
        for name, held in self.held(new).items():
            for key in held.keys() & new[name].keys():
                held[key].copy_(new[name][key])

    def step(self, lr: float) -> None:
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()


Cluster = dict[str, tuple[Held, float]]
"""What an edge offers its neighbours: each weight, and the samples behind it."""


class Replay:
    def __init__(self, scenario: Scenario, workload: Workload, saved: Collection[int] = ()) -> None:
        """`saved` are the rounds after which a checkpoint was made that some node goes back to."""
        assert workload.material is not None
        self._scenario, self._material = scenario, workload.material
        self._network = workload.material.network
        self._all = self._network.names(self._network.all_blocks)
        self._edges: list[Replica] = []
        self._devices: dict[int, Replica] = {}
        self._placed: Placement = {}
        self._lines: Sequence[Mapping[str, Any]] = ()
        self._round = 0
        self._saved: dict[int, tuple[list[Replica], dict[int, Replica], Placement]]
        self._saved = dict.fromkeys(saved, ([], {}, {}))

    def play(self, record: Mapping[str, Any]) -> None:
        """One line of rounds.jsonl."""
        self._round, self._lines = record["round"], record["devices"]
        self._masses = [line["samples"] for line in self._lines]
        self._edges += (self._replica() for _ in record["edges"][len(self._edges) :])
        self._restore(record)
        lines = dict(enumerate(self._lines))
        plan: Placement = {
            device: (int(line["edge"].removeprefix("edge-")), tuple(line["cuts"] or ()))
            for device, line in lines.items()
            if line["edge"]
        }
        train = {"sl": self._in_turn, "psl": self._shared, "u-psl": self._shared}
        if self._scenario.scheme in ("psl", "u-psl"):
            self._move_blocks({d: plan[d] for d in plan if lines[d]["placed"]})
        clusters = [
            train.get(self._scenario.scheme, self._averaged)(edge, devices) if devices else {}
            for index, edge in enumerate(self._edges)
            for devices in [[d for d in plan if plan[d][0] == index and lines[d]["status"] == "ok"]]
        ]
        for index, line in enumerate(record["edges"]):
            heard = (int(each["from"].removeprefix("edge-")) for each in line["received"])
            heard_of = [clusters[other] for other in sorted([index, *heard])]
            self._share(index, heard_of, momentum=not line.get("catching_up"))
        if self._round in self._saved:
            edges, devices = (
                [e.twin() for e in self._edges],
                {d: r.twin() for d, r in self._devices.items()},
            )
            self._saved[self._round] = edges, devices, dict(self._placed)

    def models(self, lost: Collection[str] = ()) -> dict[str, nn.Module]:
        """By owner, as a run saves them. A device whose edge is lost takes the first one's body."""
        edges = {i: edge for i, edge in enumerate(self._edges) if f"edge-{i}" not in lost}
        if not self._placed:
            return {f"edge-{index}": edge.model for index, edge in edges.items()}
        here = [device for device in self._placed if f"device-{device}" not in lost]
        for device in here:
            edge = edges.get(self._placed[device][0]) or edges[min(edges)]
            self._devices[device].put(edge.held(self._body(device)))
        return {f"device-{device}": self._devices[device].model for device in here}

    def _restore(self, record: Mapping[str, Any]) -> None:
        """A node that returns is as it was at a checkpoint."""
        for index, line in enumerate(record["edges"]):
            if (at := line.get("restored_from")) is not None:
                source = int(line.get("inherited_from", line["id"]).removeprefix("edge-"))
                self._edges[index] = self._saved[at][0][source].twin() if at else self._replica()
        for device, line in enumerate(record["devices"]):
            if (at := line.get("restored_from")) is not None:
                self._devices.pop(device, None)
                self._placed.pop(device, None)
                if at and device in self._saved[at][2]:
                    self._devices[device] = self._saved[at][1][device].twin()
                    self._placed[device] = self._saved[at][2][device]

    def _averaged(self, edge: Replica, devices: list[int]) -> Cluster:
        """FedAvg. Under sfl, u-sfl and sd-hfsl, where a device cuts makes no difference."""
        trained = []
        for device in devices:
            replica = self._replica()
            replica.model.load_state_dict(edge.model.state_dict())
            self._train(replica, device)
            trained.append((replica.model.state_dict(), self._masses[device]))
        return {
            n: mean([({"value": state[n]}, mass) for state, mass in trained]) for n in self._all
        }

    def _in_turn(self, edge: Replica, devices: list[int]) -> Cluster:
        """Ordinary training, on one device's batches after another's."""
        for device in devices:
            self._train(edge, device)
        mass = sum(self._masses[device] for device in devices)
        return {name: mean([(held, mass)]) for name, held in edge.held(self._all).items()}

    def _shared(self, edge: Replica, devices: list[int]) -> Cluster:
        """Each device steps its own parts, and the edge steps the body on their mean gradient."""
        bodies = {device: self._body(device) for device in devices}
        for step in range(self._scenario.train.local_steps):
            gradients: dict[str, list[tuple[Held, float]]] = {}
            for device, body in bodies.items():
                own = self._devices[device]
                own.put(edge.held(n for n in body if step == 0 or n in edge.parameters))
                self._backward(own, device, step)
                for name in own.parameters.keys() & body:
                    if (gradient := own.parameters[name].grad) is not None:
                        entry = {"value": gradient.to_dense()}, self._lines[device]["batch_size"]
                        gradients.setdefault(name, []).append(entry)
                        own.parameters[name].grad = None
                own.step(self._scenario.lr(self._round))
            for name, each in gradients.items():
                edge.parameters[name].grad = mean(each)[0]["value"]
            edge.step(self._scenario.lr(self._round))
        copies: dict[str, list[tuple[Held, float]]] = {}
        for device, body in bodies.items():
            held = self._devices[device].held(body) | edge.held(edge.parameters.keys() & body)
            for name in body:
                copies.setdefault(name, []).append((held[name], self._masses[device]))
        return {name: mean(each) for name, each in copies.items()}

    def _move_blocks(self, plan: Placement) -> None:
        """To a device, a block is copied. To an edge, it is the mean of the copies in use."""
        self._devices |= {device: self._replica() for device in plan if device not in self._devices}
        self._placed = plan | self._placed
        before = {device: set(self._body(device)) for device in self._placed}
        self._placed |= plan
        resident: dict[tuple[int, str], float] = {}
        given: dict[tuple[int, str], list[tuple[Held, float]]] = {}
        for device, (edge, _) in sorted(self._placed.items()):
            own, now, mass = self._devices[device], set(self._body(device)), self._masses[device]
            own.put(self._edges[edge].held(before[device] - now))
            for name in now & before[device]:
                resident[edge, name] = resident.get((edge, name), 0) + mass
            for name, held in own.held(now - before[device]).items():
                given.setdefault((edge, name), []).append((held, mass))
        for (edge, name), copies in given.items():
            if (edge, name) in resident:
                copies.insert(0, (self._edges[edge].held([name])[name], resident[edge, name]))
            self._edges[edge].put({name: mean(copies)[0]})

    def _share(self, index: int, clusters: list[Cluster], *, momentum: bool) -> None:
        edge, names = self._edges[index], {*cluster for cluster in clusters}
        merged = {n: mean([cluster[n] for cluster in clusters if n in cluster])[0] for n in names}
        if momentum and self._scenario.train.server_momentum:
            for name in edge.parameters.keys() & names:
                parameter = edge.parameters[name]
                parameter.grad = parameter.detach() - merged.pop(name)["value"]
            edge.server.step()
            edge.server.zero_grad()
        edge.put(merged)

    def _train(self, replica: Replica, device: int) -> None:
        for step in range(self._scenario.train.local_steps):
            self._backward(replica, device, step)
            replica.step(self._scenario.lr(self._round))

    def _backward(self, replica: Replica, device: int, step: int) -> None:
        address, shard = (
            (self._scenario.seed, device, self._round, step),
            self._material.rows_by_shard[self._lines[device]["shard"]],
        )
        rows = shard[batch_rows(*address, len(shard), self._lines[device]["batch_size"])]
        count = self._scenario.train.micro_batches if self._lines[device]["cuts"] else 1
        batch = self._network.batch(self._material.dataset.train, rows, model_seed(*address))
        samples, labels = (each.tensor_split(min(count, len(rows))) for each in batch)
        for index, portion in enumerate(self._network.portions(labels)):
            value = samples[index].clone()
            for number, block in enumerate(replica.blocks, 1):
                torch.manual_seed(model_seed(*address, index) + number)
                value = block(value)
            torch.autograd.backward(self._network.part_of_loss(value, labels[index], portion))

    def _body(self, device: int) -> list[str]:
        return self._network.names(parts(self._placed[device][1], len(self._network.blocks))[1])

    def _replica(self) -> Replica:
        return Replica(self._network, self._scenario.train)
