"""A real cluster on one machine: Ray nodes, an MLflow server and an S3 server.

All of it is in a network that leads nowhere, since `ray start` reports to its makers. Each node has
processes and scratch folders of its own. With `apart`, each has its own network too, on a bridge.
"""

import contextlib
import ctypes
import secrets
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3
import psutil
import pytest
import safetensors.torch

from commands import Command
from servers import mlflow_server, s3_server
from support import as_flags

_CLONE_NEWNET = 0x40000000
_BRIDGE = "10.77.0.254"
_BIN = Path(sys.executable).parent
STORAGE = {"storage.uri": "s3://bucket/home"}


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def own_network():
    """For this thread, and for the threads and processes that it starts."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            ip("link set lo up")
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


class Node:
    """Its first process is a shell, whose end is the end of all the others."""

    def __init__(self, number, scratch, apart, flags, env):
        self.address = f"{'10.77.0' if apart else '127.0.1'}.{number}"
        self.link = f"node{number}" if apart else None
        own = dict.fromkeys(["HOME", "TMPDIR", "RAY_TMPDIR", "CONTRARAY_HOME"], scratch) | env
        namespaces = ["--mount", "--pid", "--fork", "--mount-proc", *["--net"] * apart]
        self.shell = subprocess.Popen(
            ["unshare", *namespaces, "env", "-uPYTHONPATH", "sh", "-e"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.run(
            f"mount -t tmpfs scratch {scratch}; mount -t tmpfs shm /dev/shm; cd {scratch}",
            shlex.join(["export", *(f"{name}={value}" for name, value in own.items())]),
            f"export PATH={_BIN}:$PATH; echo {{}} > ray_bootstrap_config.yaml",
        )
        if apart:
            ip(f"link add name {self.link} type veth peer name eth0 netns {self.shell.pid}")
            ip(f"link set {self.link} master switch up")
            self.run(f"ip address add {self.address}/24 dev eth0", "ip link set eth0 up")
            self.run("ip link set lo up")
        ports = "--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
        ports += " --object-store-memory=300000000"
        self.run(
            f"ray start --node-ip-address={self.address} {ports} {flags} </dev/null >/dev/null"
        )

    def run(self, *commands):
        print(*commands, "echo done", sep="\n", file=self.shell.stdin, flush=True)
        assert self.shell.stdout.readline() == "done\n", commands

    def processes(self, word):
        found = []
        for process in psutil.Process(self.shell.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [process] * (word in " ".join(process.cmdline()))
        return found

    def kill(self):
        """With a cable to pull, it goes as a machine does: its peers hear nothing more."""
        if self.shell.poll() is None:
            if self.link:
                ip(f"link delete {self.link}")
            for first in psutil.Process(self.shell.pid).children():
                first.kill()
            self.shell.communicate()


class Cluster:
    def __init__(self, scratch, apart, s3, head_flags, head_env):
        self.scratch, self.apart, self.nodes = scratch, apart, []
        self.s3 = boto3.client("s3", endpoint_url=s3)
        self.s3.create_bucket(Bucket="bucket")
        self._head = f"--head --num-cpus=0 --dashboard-host=0.0.0.0 {head_flags}", head_env

    def start(self):
        self.head = self._add(*self._head)
        self.address = f"--address=http://{self.head.address}:8265"

    def add_node(self, resource_flags="--num-cpus=2", env=None):
        """By default it has room for one worker."""
        return self._add(f"--address={self.head.address}:6379 {resource_flags}", env or {})

    def _add(self, flags, env):
        self.nodes.append(Node(len(self.nodes) + 1, self.scratch, self.apart, flags, env))
        return self.nodes[-1]

    def keep_nodes(self, count):
        """The nodes for workers, once those that earlier tests killed are replaced."""
        while len(up := [node for node in self.nodes[1:] if node.shell.poll() is None]) < count:
            self.add_node()
        return up

    def upload(self, file):
        self.s3.put_object(Bucket="bucket", Key=file.name, Body=file.read_bytes())
        return f"s3://bucket/{file.name}"

    def read(self, uri):
        key = uri.removeprefix("s3://bucket/")
        return self.s3.get_object(Bucket="bucket", Key=key)["Body"].read()

    def state_of(self, result):
        tensors = safetensors.torch.load(self.read(result["checkpoint"]))
        del tensors["progress"]
        return tensors

    def command(self, *words):
        return Command(*words, self.address, "--json")

    def submit(self, *words, settings=None, env=None):
        return Command("submit", self.address, "--json", *words, *as_flags(settings or {}), env=env)

    def jobs(self, *words):
        return self.command("jobs", *words).end()


@contextlib.contextmanager
def running_cluster(folder, apart=False, head_flags="", head_env=None):
    """Its addresses and its token are in the environment meanwhile."""
    host = _BRIDGE if apart else "127.0.0.1"
    with contextlib.ExitStack() as stack:
        stack.enter_context(own_network())
        if apart:
            ip("link add name switch type bridge")
            ip(f"address add {_BRIDGE}/24 dev switch")
            ip("link set switch up")
        s3 = stack.enter_context(s3_server(9000, host))
        settings = {
            "MLFLOW_TRACKING_URI": stack.enter_context(mlflow_server(folder, 5000, host)),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_enable_metrics_collection": "0",
            "RAY_worker_niceness": "0",
            "AWS_ENDPOINT_URL": s3,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in settings.items():
            patch.setenv(name, value)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for sockets.
        cluster = Cluster(scratch, apart, s3, head_flags, head_env or {})
        stack.callback(lambda: [node.kill() for node in cluster.nodes])
        cluster.start()
        yield cluster
