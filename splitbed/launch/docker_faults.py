"""Faults on a compose stack's containers, done from the user's side through Docker."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import docker

from splitcore.errors import SplitbedError, one_line
from splitcore.wire import tls
from splitcore.wire.rpc import split_address
from splitcore.wire.v1.controller_pb2 import Fault

WAIT_S = 30
_COMPOSE = "com.docker.compose."
_ONLY = (
    "faults: on a standing testbed they are done through Docker, and no compose stack that this "
    "user can reach publishes {}; run without --attach, or from the stack's host"
)


def controller_at(port: int) -> Any:
    """The container that publishes that port, if Docker knows one."""
    try:
        engine = docker.from_env(timeout=WAIT_S)
        for container in engine.containers.list(filters={"label": "splitbed.role=controller"}):
            bindings = (each for found in container.ports.values() for each in found or ())
            if any(binding["HostPort"] == str(port) for binding in bindings):
                return container
    except docker.errors.DockerException, OSError:
        pass  # no engine, or none that this user may ask
    return None


class Containers:
    """It touches only the devices and edges of the controller's own project."""

    def __init__(self, address: str) -> None:
        host, port = split_address(address)
        if not tls.is_loopback(host) or (controller := controller_at(port)) is None:
            raise SplitbedError(_ONLY.format(address))
        self._engine, self._project = controller.client, controller.labels[f"{_COMPOSE}project"]
        self._network = next(iter(controller.attrs["NetworkSettings"]["Networks"]))
        self._struck: dict[str, Any] = {}
        self._added: list[Any] = []

    def inject(self, fault: Fault) -> None:
        with _plain_errors():
            replicas = self._replicas(fault.node.partition("-")[0])
            own = next((c for c in replicas if c.attrs["Config"]["Hostname"] == fault.host), None)
            if own is None and replicas and fault.kind in ("join", "return"):
                return self._add(replicas)
            if own is None:
                raise SplitbedError(f"it is not in a container of {self._project}")
            if any(word.startswith("--count") for word in own.attrs["Config"]["Cmd"]):
                raise SplitbedError("its container hosts other devices too")
            self._struck[own.id] = own
            match fault.kind:
                case "return":
                    self._mend(self._struck.pop(own.id))
                case "pause":
                    own.pause()
                case "partition":
                    self._engine.api.disconnect_container_from_network(own.id, self._network)
                case _:
                    own.kill("SIGKILL" if fault.kind == "kill" else "SIGTERM")
                    own.wait(timeout=WAIT_S)
        return None

    def close(self) -> None:
        """Leave the stack as it was."""
        with _plain_errors():
            for container in self._added:
                self._struck.pop(container.id, None)
                container.remove(force=True)
            for container in self._struck.values():
                self._mend(container)

    def _replicas(self, role: str) -> list[Any]:
        labels = [f"{_COMPOSE}project={self._project}", f"{_COMPOSE}service={role}"]
        return list(self._engine.containers.list(all=True, filters={"label": labels}))

    def _mend(self, container: Any) -> None:
        container.reload()
        if container.status == "paused":
            container.unpause()
        if self._network not in container.attrs["NetworkSettings"]["Networks"]:
            self._engine.api.connect_container_to_network(container.id, self._network)
        container.start()

    def _add(self, replicas: list[Any]) -> None:
        """One more replica, which compose counts as its own."""
        model, key = replicas[0].attrs, f"{_COMPOSE}container-number"
        number = 1 + max(int(each.labels[key]) for each in replicas)
        config = model["Config"] | {"HostConfig": model["HostConfig"]}
        config["Labels"] = config["Labels"] | {key: str(number)}
        config["Hostname"] = secrets.token_hex(6)
        name = f"{self._project}-{config['Labels'][f'{_COMPOSE}service']}-{number}"
        made = self._engine.api.create_container_from_config(config, name)
        self._added.append(container := self._engine.containers.get(made["Id"]))
        container.start()


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        raise SplitbedError(one_line(error)) from None
