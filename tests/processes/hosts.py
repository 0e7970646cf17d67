"""Test hosts: each has its own network, processes, host name and /mnt. They reach each other and nothing else."""

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator import privacy
from tests.processes.support import wait_for

ADDRESSES = {"head": "10.200.0.1", "spare": "10.200.0.2"}
DASHBOARD = "http://127.0.0.1:8265"
RAY = str(Path(sys.executable).with_name("ray"))
QUICK_TO_MISS_A_NODE = '{"health_check_period_ms": 1000, "health_check_timeout_ms": 3000}'


class Host:
    def __init__(self, name, folder, token):
        self.name, self.address, home = name, ADDRESSES[name], folder / name
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")  # or a head asks the clouds' metadata services
        (home / "hosts").write_text(
            "127.0.0.1 localhost\n::ffff:127.0.0.1 localhost\n"
            + "".join(f"{address} {each}\n::ffff:{address} {each}\n" for each, address in ADDRESSES.items())
        )
        (home / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        switches = privacy.RAY | {"AWS_EC2_METADATA_DISABLED": "true", "GLOO_SOCKET_IFNAME": "wire"}
        self.environment = {**os.environ, **switches, "HOME": str(home), "RAY_AUTH_TOKEN": token}

        spaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen(["unshare", *spaces, "bash", "-c", "sleep infinity & wait"])
        self.pid = wait_for(lambda: psutil.Process(self._holder.pid).children(recursive=True)[1:])[0].ppid()
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", f"--wd={folder}"]
        self.shell(
            f"hostname {name}; ip link set lo up; mount --bind {home}/hosts /etc/hosts; "
            f"mount --bind {home}/resolv.conf /etc/resolv.conf; "
            "mkdir -p /tmp/ray; mount -t tmpfs none /tmp/ray; mount -t tmpfs none /mnt"
        )

    def run(self, *line, **variables):
        environment = {name: value for name, value in (self.environment | variables).items() if value is not None}
        line = [*self.enter, *map(str, line)]
        return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=600)

    def shell(self, script):
        result = self.run("bash", "-ec", script)
        assert result.returncode == 0, result.stdout + result.stderr

    def start_ray(self, cpus, gpus):
        head = f"--head --dashboard-host 127.0.0.1 --system-config '{QUICK_TO_MISS_A_NODE}'"
        role = head if self.name == "head" else f"--address {ADDRESSES['head']}:6379"
        sizes = f"--num-cpus {cpus} --num-gpus {gpus} --object-store-memory 100000000"
        self.shell(f"{RAY} start {role} --node-ip-address {self.address} {sizes} >~/log 2>&1 || ! cat ~/log")

    def processes(self):
        ours = Path(f"/proc/{self.pid}/ns/net").readlink()
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == ours:
                    yield process

    def power_off(self):
        """The end of a host's first process is the end of all."""
        self._holder.kill()
        self._holder.wait()


def wired_hosts(folder):
    """Two hosts on one cable, with no route beyond it."""
    token = secrets.token_hex(32)
    head, spare = (Host(name, folder, token) for name in ADDRESSES)
    cable = f"ip link add cable netns {head.pid} type veth peer name cable netns {spare.pid}"
    subprocess.run(cable.split(), check=True)
    for host in (head, spare):  # the address is on a bridge, since the cable goes with either host
        host.shell("ip link add wire type bridge; ip link set cable master wire up")
        host.shell(f"ip address add {host.address}/24 dev wire; ip link set wire up")
    return head, spare
