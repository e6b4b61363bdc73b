"""The manifests, on a real API server and its controllers. There is no kubelet: the last test
starts the commands of the pods that they made, each in a network namespace."""

import base64
import json
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from harness import ROOT, Run, assert_trained_as_plain_pytorch, free_port, wait_until
from machines import Network
from splitbed.launch.certificates import write_secrets

PROGRAMS = "etcd", "kube-apiserver", "kube-controller-manager", "kubectl"


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._config = folder, f"--kubeconfig={folder}/config"

    def start(self):
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port, admin, signer = free_port(), secrets.token_hex(), self.folder / "signer"
        write_secrets(signer, days=1)
        (self.folder / "users.csv").write_text(f"{admin},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": admin}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "config").write_text(json.dumps(config))
        self._serve(
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        self._serve(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            "--cert-dir=served",
            "--token-auth-file=users.csv",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--service-account-issuer=test",
            f"--service-account-key-file={signer}/tls.crt",
            f"--service-account-signing-key-file={signer}/tls.key",
        )
        wait_until(lambda: self._kubectl("get", "namespace", "default").returncode == 0, 120)
        self._serve(
            "kube-controller-manager",
            self._config,
            "--controllers=statefulset-controller,serviceaccount-controller",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _serve(self, *command):
        log = self.enter_context((self.folder / f"{command[0]}.log").open("w"))
        process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)

    def _kubectl(self, *arguments):
        command = ["kubectl", self._config, f"--cache-dir={self.folder}/cache", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    def kubectl(self, *arguments):
        done = self._kubectl(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def get(self, kind):
        found = json.loads(self.kubectl("get", kind, "--output=json"))["items"]
        return {each["metadata"]["name"]: each for each in found}

    def wait_for_pods(self, **counts):
        names = {f"{role}-{n}" for role, count in counts.items() for n in range(count)}
        wait_until(lambda: set(self.get("pods")) == names)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not all(map(shutil.which, PROGRAMS)):
        pytest.skip(f"it needs {', '.join(PROGRAMS)} on PATH")
    with Cluster(folder := tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start()
        write_secrets(folder / "keys", days=1)
        policy = "pod-security.kubernetes.io/enforce=restricted"
        cluster.kubectl("label", "namespace", "default", policy)
        cluster.kubectl("create", "secret", "generic", "splitbed", f"--from-file={folder}/keys")
        cluster.kubectl("apply", "--validate=strict", "--kustomize", ROOT / "deploy" / "kubernetes")
        yield cluster


def test_the_pods_are_admitted_as_restricted_and_scale(cluster):
    cluster.wait_for_pods(controller=1, edge=2, device=6)
    cluster.kubectl("scale", "statefulset", "device", "--replicas=12")
    cluster.wait_for_pods(controller=1, edge=2, device=12)
    images = {pod["spec"]["containers"][0]["image"] for pod in cluster.get("pods").values()}
    assert images == {"splitbed:latest"}


def test_the_pods_commands_and_secrets_make_a_testbed(cluster, tmp_path):
    cluster.kubectl("scale", "statefulset", "device", "edge", "--replicas=1")
    cluster.wait_for_pods(controller=1, edge=1, device=1)
    pods, stored = cluster.get("pods"), cluster.get("secrets")
    with Network(tmp_path) as network:
        machines = {name: network.machine() for name in pods}
        service = cluster.get("services")["controller"]["spec"]
        (chosen,) = (
            n
            for n, pod in pods.items()
            if service["selector"].items() <= pod["metadata"]["labels"].items()
        )
        probes = []
        for name, pod in pods.items():
            (container,) = pod["spec"]["containers"]
            volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
            for mount in container["volumeMounts"]:
                (folder := tmp_path / name / mount["mountPath"].lstrip("/")).mkdir(parents=True)
                if secret := volumes[mount["name"]].get("secret"):
                    for file, content in stored[secret["secretName"]]["data"].items():
                        (folder / file).write_bytes(base64.b64decode(content))
            variables = {v["name"]: f"{tmp_path / name}{v['value']}" for v in container["env"]}
            python, *words = container["command"] + container.get("args", [])
            assert python == "python"
            resolved = (w.replace("controller:", f"{machines[chosen].host}:") for w in words)
            machines[name].start(*resolved, **variables)
            probes.append(
                (machines[name], container["readinessProbe"]["exec"]["command"], variables)
            )

        for machine, (_, *words), variables in probes:
            wait_until(lambda m=machine, w=words, v=variables: m.run(*w, **v)[0] == 0)
        # As through `kubectl port-forward`, which dials the pod's own loopback.
        keys, address = cluster.folder / "keys", f"127.0.0.1:{service['ports'][0]['port']}"
        status, printed = machines[chosen].run(
            *("-m", "splitbed", "run", "--attach", address, "--out", tmp_path / "run"),
            *("--set", "rounds=2", "--set", "devices.count=1", "--set", "edges.count=1"),
            SPLITBED_TLS=str(keys),
            SPLITBED_TOKEN_FILE=str(keys / "token"),
        )
    assert status == 0, printed
    assert_trained_as_plain_pytorch(Run(tmp_path / "run"))
