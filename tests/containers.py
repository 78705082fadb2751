"""The services of docker/compose.yaml as plain processes, for a machine with no Docker engine.

Each has its own network, host name, processes and user id, and sees this machine's programs.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

TOP = Path(__file__).parents[1]
DOCKERFILE = (TOP / "docker/Dockerfile").read_text().replace("\\\n", " ")

# What the two third-party images do before their command.
_ENTRY_POINTS = {
    "postgres": """
        export PGDATA=/var/lib/postgresql/data PGHOST=$TMPDIR
        echo "$POSTGRES_PASSWORD" >password
        initdb --username=postgres --pwfile=password --auth=scram-sha-256 --encoding=UTF8
        echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
        exec "$@" -h '*' -k $TMPDIR""",
    "chrislusf/seaweedfs": 'exec weed "$@"',
}


def image_variables():
    settings = re.findall(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)
    return dict(word.split("=", 1) for line in settings for word in shlex.split(line))


def resolved_compose(scratch, *more):
    """What `docker compose config` makes of the files, with new secrets."""
    folder = shutil.copytree(TOP / "docker", scratch / "docker", ignore=lambda *_: [".env"])
    subprocess.run([folder / "make-secrets"], check=True)
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    files = [f"--file={folder / name}" for name in ("compose.yaml", *more)]
    only_path = {"PATH": os.environ["PATH"]}
    command = [*compose, *files, "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=only_path))


class Containers:
    """For a process that is the first of its own network, mount and process namespaces."""

    def __init__(self, services, scratch):
        self.services, self.scratch, self.running = services, scratch, {}
        self.hosts = {
            name if copy == 1 else f"{name}{copy}": name
            for name, service in services.items()
            for copy in range(1, service.get("deploy", {}).get("replicas", 1) + 1)
        }
        self.addresses = {host: f"10.0.0.{n}" for n, host in enumerate(self.hosts, 2)}
        names = {"localhost": "127.0.0.1", socket.gethostname(): "10.0.0.1"} | self.addresses
        (scratch / "hosts").write_text("".join(f"{at} {name}\n" for name, at in names.items()))
        (scratch / "resolv.conf").write_text("nameserver 10.0.0.1\n")
        _shell(f"""
            mount -t tmpfs none /run
            mount --bind {scratch}/hosts /etc/hosts
            mount --bind {scratch}/resolv.conf /etc/resolv.conf
            ip link set lo up
            ip link add switch type bridge
            ip address add 10.0.0.1/24 dev switch
            ip link set switch up""")
        self.names_asked_for = set()
        (names := socket.socket(type=socket.SOCK_DGRAM)).bind(("10.0.0.1", 53))
        _in_background(self._know_no_names, names)

    def _know_no_names(self, server):
        """A DNS server that notes each question, and answers that there is no such name."""
        while True:
            query, asker = server.recvfrom(512)
            name = query[13 : query.index(0, 12)]
            self.names_asked_for.add(re.sub(rb"[\0-\x1f]", b".", name).decode())
            server.sendto(query[:2] + b"\x81\x83" + query[4:], asker)

    def up(self, name):
        """Start it after what it depends on, and wait until it is healthy or has ended well."""
        if name in self.running:
            return
        service = self.services[name]
        for other in service.get("depends_on", ()):
            self.up(other)
        for host in (host for host, of in self.hosts.items() if of == name):
            process = self.running[host] = self._start(host, service)
            check = service.get("healthcheck", {}).get("test", ["CMD", "false"])[1:]
            probe = ["ip", "netns", "exec", host, *check]
            while process.poll() is None and subprocess.run(probe, capture_output=True).returncode:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                self._assert_none_has_failed()
            self._assert_none_has_failed()
            for port in service.get("ports", ()):
                door = socket.create_server((port["host_ip"], int(port["published"])))
                _in_background(_forward, door, (self.addresses[host], port["target"]))

    def _assert_none_has_failed(self):
        for host, process in self.running.items():
            fine = [None] if "healthcheck" in self.services[self.hosts[host]] else [None, 0]
            assert process.poll() in fine, (self.scratch / f"{host}.log").read_text()

    def _start(self, host, service):
        _shell(f"""
            ip netns add {host}
            ip link add {host} type veth peer name eth0 netns {host}
            ip link set {host} master switch up
            ip -n {host} link set lo up
            ip -n {host} address add {self.addresses[host]}/24 dev eth0
            ip -n {host} link set eth0 up
            mkdir /run/{host}""")
        (home := self.scratch / host).mkdir()
        image = service["image"].partition(":")[0]
        last_step = re.findall(r"^RUN (.*)", DOCKERFILE, re.MULTILINE)[-1]
        words = ["sh", "-ec", _ENTRY_POINTS.get(image, f'{last_step}\nexec "$@"'), host]
        words += service["command"]
        for volume in service.get("volumes", ()):
            words = [word.replace(volume["target"], str(home / "volume")) for word in words]
        (home / "volume").mkdir()
        machine = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(TOP / "pipeline"),
            "HOME": str(home),
            "TMPDIR": f"/run/{host}",
            "OMP_WAIT_POLICY": "passive",
            "GOMAXPROCS": "1",
            "RAY_raylet_start_wait_time_s": "300",  # Tracing slows it.
        }
        inherited = image_variables() if image == "contraray" else {}
        apart = f"""ip netns exec {host} unshare --uts --pid --fork --mount-proc
            sh -c 'hostname {host} && exec "$@"' -
            strace -f --seccomp-bpf -qq -e trace=connect -e signal=none -yy -o ../{host}.trace
            unshare --map-user=1000 --map-group=1000"""
        with (self.scratch / f"{host}.log").open("w") as log:
            return subprocess.Popen(
                [*shlex.split(apart), *words],
                env=inherited | machine | service.get("environment", {}),
                cwd=home,
                stdout=log,
                stderr=log,
            )

    def connections(self):
        """The protocol, port and address of each that any service tried."""
        call = r'connect\(\d+<(TCP|UDP).*?port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
        traces = self.scratch.glob("*.trace")
        return {found for trace in traces for found in re.findall(call, trace.read_text())}


def _shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _forward(door, target):
    while True:
        ends = door.accept()[0], socket.create_connection(target)
        _in_background(_copy, *ends)
        _in_background(_copy, *reversed(ends))


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
