"""Flower on its fastest path: `start_server` and plain gRPC clients on loopback, with no telemetry.

    python flower_peer.py fedavg FOLDER       trains nets.cnn as FOLDER/task.npz says
    python flower_peer.py echo BYTES ROUNDS   sends a tensor to one client and back

It imports nothing of splitbed, so it can run in an environment of its own. Each process imports
only what it needs, and the clients start while the server does.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_LOG_LEVEL="ERROR")

PATIENCE_S = 300


def serve(role, arguments, clients, rounds, initial, *, average):
    """Returns the last round's arrays."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, __file__, role, str(port), *arguments]
    children = [subprocess.Popen([*command, str(index)]) for index in range(clients)]
    try:
        return _coordinate(port, clients, rounds, initial, average)
    finally:
        for child in children:
            child.kill()
            child.wait()


def _coordinate(port, clients, rounds, initial, average):
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    class Strategy(FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            assert len(results) == clients, failures
            if average:
                self.last, _ = super().aggregate_fit(server_round, results, failures)
            else:  # from a tensor to a tensor, as at splitbed's ends
                self.last = ndarrays_to_parameters(parameters_to_ndarrays(results[0][1].parameters))
            print(f"round {server_round}/{rounds}", flush=True)
            return self.last, {}

    strategy = Strategy(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_evaluate_clients=0,
        min_available_clients=clients,
        on_fit_config_fn=lambda number: {"round": number},
        initial_parameters=ndarrays_to_parameters(initial),
    )
    config = ServerConfig(num_rounds=rounds, round_timeout=PATIENCE_S)
    start_server(server_address=f"127.0.0.1:{port}", config=config, strategy=strategy)
    return parameters_to_ndarrays(strategy.last)


def join(port, fit):
    from flwr.client import NumPyClient, start_client

    class Client(NumPyClient):
        def fit(self, parameters, config):
            return *fit(parameters, config["round"]), {}

    # Flower's own retries back off, which would count against its launch.
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", int(port))):
            break
        time.sleep(0.02)
    start_client(server_address=f"127.0.0.1:{port}", client=Client().to_client(), insecure=True)


def fedavg(folder):
    rows, initial = np.load(Path(folder, "task.npz"))["rows"], np.load(Path(folder, "initial.npz"))
    trained = serve("trainer", [folder], *rows.shape[:2], list(initial.values()), average=True)
    np.savez(Path(folder, "trained.npz"), **dict(zip(initial, trained, strict=True)))


def trainer(port, folder, index):
    import torch
    from nets import cnn

    task, model = np.load(Path(folder, "task.npz")), cnn()
    own, batches = np.unique(task["rows"][int(index)], return_inverse=True)
    x, y = torch.from_numpy(task["x"][own]), torch.from_numpy(task["y"][own])
    samples, names = int(task["samples"][int(index)]), list(model.state_dict())
    optimizer = torch.optim.SGD(model.parameters(), float(task["lr"]))

    def fit(arrays, number):
        model.load_state_dict(dict(zip(names, map(torch.from_numpy, arrays), strict=True)))
        rows = batches[number - 1]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        return [tensor.numpy() for tensor in model.state_dict().values()], samples

    join(port, fit)


def echo(size, rounds):
    sent = np.random.default_rng(0).random(int(size) // 4, np.float32)
    (returned,) = serve("echoer", [], 1, int(rounds), [sent], average=False)
    assert np.array_equal(sent, returned)


def echoer(port, _):
    join(port, lambda arrays, _: (arrays, 1))


if __name__ == "__main__":
    {role.__name__: role for role in (fedavg, trainer, echo, echoer)}[sys.argv[1]](*sys.argv[2:])
