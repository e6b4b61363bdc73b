"""Injecting faults into a compose stack's containers, from the client, through Docker."""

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
_NO_STACK = (
    "faults: on a standing testbed they are done through Docker, and no compose stack that this "
    "user can reach publishes {}; run without --attach, or from the stack's host"
)


def controller_at(port: int) -> Any:
    """The controller container that publishes this port, or None."""
    try:
        engine = docker.from_env(timeout=WAIT_S)
        for container in engine.containers.list(filters={"label": "splitbed.role=controller"}):
            bindings = (item for found in container.ports.values() for item in found or ())
            if any(binding["HostPort"] == str(port) for binding in bindings):
                return container
    except docker.errors.DockerException, OSError:
        pass  # no engine, or none that this user may ask
    return None


class DockerFaults:
    """Injects faults, only into devices and edges of the controller's own compose project."""

    def __init__(self, address: str) -> None:
        host, port = split_address(address)
        if not tls.is_loopback(host) or (controller := controller_at(port)) is None:
            raise SplitbedError(_NO_STACK.format(address))
        self._engine, self._project = controller.client, controller.labels[f"{_COMPOSE}project"]
        self._network = next(iter(controller.attrs["NetworkSettings"]["Networks"]))
        self._faulted: dict[str, Any] = {}
        self._added: list[Any] = []

    def inject(self, fault: Fault) -> None:
        with _translate_errors():
            replicas = self._replicas(fault.node.partition("-")[0])
            target = next(
                (c for c in replicas if c.attrs["Config"]["Hostname"] == fault.host), None
            )
            if target is None and replicas and fault.kind in ("join", "return"):
                return self._add_replica(replicas)
            if target is None:
                raise SplitbedError(f"the node is not in a container of {self._project}")
            if any(word.startswith("--count") for word in target.attrs["Config"]["Cmd"]):
                raise SplitbedError("the node's container hosts other devices too")
            self._faulted[target.id] = target
            match fault.kind:
                case "return":
                    self._restore(self._faulted.pop(target.id))
                case "pause":
                    target.pause()
                case "partition":
                    self._engine.api.disconnect_container_from_network(target.id, self._network)
                case _:
                    target.kill("SIGKILL" if fault.kind == "kill" else "SIGTERM")
                    target.wait(timeout=WAIT_S)
        return None

    def close(self) -> None:
        """Undo every fault, and remove the containers that were added."""
        with _translate_errors():
            for container in self._added:
                self._faulted.pop(container.id, None)
                container.remove(force=True)
            for container in self._faulted.values():
                self._restore(container)

    def _replicas(self, role: str) -> list[Any]:
        labels = [f"{_COMPOSE}project={self._project}", f"{_COMPOSE}service={role}"]
        return list(self._engine.containers.list(all=True, filters={"label": labels}))

    def _restore(self, container: Any) -> None:
        container.reload()
        if container.status == "paused":
            container.unpause()
        if self._network not in container.attrs["NetworkSettings"]["Networks"]:
            self._engine.api.connect_container_to_network(container.id, self._network)
        container.start()

    def _add_replica(self, replicas: list[Any]) -> None:
        """Start one more replica, labelled so that compose counts it as its own."""
        template, key = replicas[0].attrs, f"{_COMPOSE}container-number"
        number = 1 + max(int(item.labels[key]) for item in replicas)
        config = template["Config"] | {"HostConfig": template["HostConfig"]}
        config["Labels"] = config["Labels"] | {key: str(number)}
        config["Hostname"] = secrets.token_hex(6)
        name = f"{self._project}-{config['Labels'][f'{_COMPOSE}service']}-{number}"
        created = self._engine.api.create_container_from_config(config, name)
        self._added.append(container := self._engine.containers.get(created["Id"]))
        container.start()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        raise SplitbedError(one_line(error)) from None
