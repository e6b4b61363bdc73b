"""The schemes in plain PyTorch: whole modules, `backward` and `torch.optim`, in one process.

A replay takes from a run's records only who trained where, at which cuts. From splitbed it takes
only the inputs: the initial model, the shards, and each batch's rows and seed.
"""

import copy

import torch
from torch import nn
from torch.nn import functional

from splitbed.launch import make_job
from splitcore.data import sources
from splitcore.data.partition import partition
from splitcore.learning.network import build_network
from splitcore.seeds import batch_rows, model_seed
from splitcore.usercode import UserFiles


def assert_trained_as_plain_pytorch(run):
    replay = Replay(run.scenario)
    expected = replay.play(run.rounds)
    for owner, model in expected.items():
        torch.testing.assert_close(run.model(owner), dict(model.state_dict()), atol=1e-5, rtol=0)
    start, end = replay.initial.state_dict(), run.model()
    assert max((end[name] - start[name]).abs().max() for name in start) > 1e-3, "nothing was learnt"


def mean_into(target, weighed_modules):
    total = sum(mass for _, mass in weighed_modules)
    states = [(module.state_dict(), mass / total) for module, mass in weighed_modules]
    target.load_state_dict(
        {name: sum(s[name].double() * w for s, w in states) for name in target.state_dict()}
    )


class Replay:
    def __init__(self, scenario):
        self.scenario, job = scenario, make_job(scenario)
        dataset = sources.load(scenario.data, job.data_fingerprint)
        self.x, self.y = map(torch.from_numpy, dataset.train.batch(slice(None)))
        self.shards = partition(
            dataset.train.y, scenario.data, scenario.device_count, scenario.seed
        )
        files = UserFiles(job.files)
        self.initial = build_network(scenario, files, self.x.shape[1:], dataset.classes).model
        files.close()
        self.edges = [copy.deepcopy(self.initial) for _ in range(scenario.edges.count)]
        self.devices = [copy.deepcopy(self.initial) for _ in self.shards]
        self.placed = {}

    def play(self, rounds):
        for line in rounds:
            plan = {
                device: (int(record["edge"].removeprefix("edge-")), record["cuts"])
                for device, record in enumerate(line["devices"])
                if record["status"] == "ok"
            }
            (self.u_psl if self.scenario.scheme == "u-psl" else self.sd_hfsl)(line["round"], plan)
        if self.scenario.scheme == "u-psl":
            return {f"device-{device}": self.assembled(device) for device in self.placed}
        return {f"edge-{index}": model for index, model in enumerate(self.edges)}

    def sd_hfsl(self, number, plan):
        """Where a device cuts makes no difference: this is FedAvg, by cluster."""
        trained = []
        for device, (edge, _) in plan.items():
            model = copy.deepcopy(self.edges[edge])
            optimizer = torch.optim.SGD(model.parameters(), self.scenario.train.lr)
            for step in range(self.scenario.train.local_steps):
                optimizer.zero_grad()
                self.loss(model, device, number, step).backward()
                optimizer.step()
            trained.append((edge, model, len(self.shards[device])))
        for edge, model in enumerate(self.edges):
            if near := [(m, mass) for at, m, mass in trained if self.linked(edge, at)]:
                mean_into(model, near)

    def u_psl(self, number, plan):
        self.move_blocks(plan)
        for step in range(self.scenario.train.local_steps):
            for model in self.edges + self.devices:
                model.zero_grad()
            for device, (edge, cuts) in plan.items():
                model = self.assembled(device)
                loss, parameters = self.loss(model, device, number, step), model.named_parameters()
                for name, parameter in parameters:
                    block = list(model._modules).index(name.partition(".")[0])
                    weight = 1.0
                    if block in range(*cuts):
                        users = [d for d in plan if self.uses(plan, d, edge, block)]
                        weight = self.batch_size(device) / sum(map(self.batch_size, users))
                    (weight * loss).backward(inputs=[parameter], retain_graph=True)
            for model in self.edges + self.devices:
                torch.optim.SGD(model.parameters(), self.scenario.train.lr).step()
        before = copy.deepcopy(self.edges)
        for edge, model in enumerate(self.edges):
            for block in range(len(model)):
                near = [
                    (before[at][block], len(self.shards[device]))
                    for device, (at, cuts) in plan.items()
                    if block in range(*cuts) and self.linked(edge, at)
                ]
                if near:
                    mean_into(model[block], near)

    def move_blocks(self, plan):
        """To a device, a block is copied. To an edge, it is the mean of the copies in use."""
        old, self.placed = plan | self.placed, self.placed | plan
        edges = copy.deepcopy(self.edges)
        for block in range(len(self.initial)):
            copies, arrived = [[] for _ in edges], set()
            for device, (edge, cuts) in self.placed.items():
                was, now = block in range(*old[device][1]), block in range(*cuts)
                own = self.devices[device][block]
                if was and not now:
                    own.load_state_dict(edges[edge][block].state_dict())
                if now:
                    used = edges[edge][block] if was else own
                    copies[edge].append((used, len(self.shards[device])))
                if now and not was:
                    arrived.add(edge)
            for edge in arrived:
                mean_into(self.edges[edge][block], copies[edge])

    def assembled(self, device):
        edge, cuts = self.placed[device]
        model = nn.Sequential()
        for block, name in enumerate(self.initial._modules):
            owner = self.edges[edge] if block in range(*cuts) else self.devices[device]
            model.add_module(name, owner[block])
        return model

    def uses(self, plan, device, edge, block):
        return plan[device][0] == edge and block in range(*plan[device][1])

    def linked(self, one, other):
        apart = min((one - other) % len(self.edges), (other - one) % len(self.edges))
        return (
            apart <= {"mesh": len(self.edges), "ring": 1, "none": 0}[self.scenario.edges.topology]
        )

    def batch_size(self, device):
        asked = self.scenario.device_groups()[device].batch_size or self.scenario.train.batch_size
        return min(asked, len(self.shards[device]))

    def loss(self, model, device, number, step):
        address, shard = (self.scenario.seed, device, number, step), self.shards[device]
        rows = shard[batch_rows(*address, len(shard), self.batch_size(device))]
        value = self.x[rows].float() if self.x.is_floating_point() else self.x[rows]
        for place, block in enumerate(model, 1):
            torch.manual_seed(model_seed(*address) + place)
            value = block(value)
        return functional.cross_entropy(value, self.y[rows])
