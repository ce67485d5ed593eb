"""A Ray cluster of two nodes on this machine, each in namespaces of its own, joined by veth.

Neither has a route to anywhere else. Ending a node's first process ends all of its others.
"""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

HEAD, WORKER = "10.99.0.1", "10.99.0.2"
_ISOLATED = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def can_isolate():
    return subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode == 0


class Machine:
    def __init__(self, folder, environment):
        self.folder, self._environment = folder, environment
        # A shell as the first process collects the others when they exit.
        self._process = subprocess.Popen([*_ISOLATED, "sh", "-c", "sleep 7200 & wait"])
        (self.first,) = eventually(psutil.Process(self._process.pid).children)
        eventually(self.first.children)
        self.run("ip", "link", "set", "lo", "up", check=True)

    def command(self, *words, cwd=None):
        inside = ["nsenter", f"--target={self.first.pid}", "--net", "--mount", "--pid"]
        return [*inside, "env", f"--chdir={cwd or self.folder}", *map(str, words)]

    def run(self, *words, cwd=None, env=None, check=False):
        options = {"capture_output": True, "text": True, "timeout": 300, "check": check}
        env = self._environment | (env or {})
        return subprocess.run(self.command(*words, cwd=cwd), env=env, **options)

    def start_ray(self, address, *options):
        fixed = [f"--node-ip-address={address}", f"--temp-dir={self.folder}", "--num-cpus=1"]
        fixed += ["--object-store-memory=100000000", "--disable-usage-stats", "--block"]
        # As with two machines, each has a cache of its own.
        env = self._environment | {"VQALAB_CACHE": str(self.folder / "cache")}
        with (self.folder / "log").open("w") as log:
            command = self.command("ray", "start", *fixed, *options)
            self._ray = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def await_ray(self):
        eventually(lambda: "runtime started" in (self.folder / "log").read_text())

    def processes(self, *words):
        """Those whose command line has one of `words`."""
        found = []
        for process in psutil.Process(self._ray.pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(word in " ".join(process.cmdline()) for word in words):
                    found.append(process)
        return found

    def kill(self):
        self.first.kill()
        self._process.wait()


class Cluster:
    def __init__(self, folder):
        (folder / "token").write_text(secrets.token_hex(32))
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "GLOO_", "NCCL_"))
        }
        self._folder, self._count = folder, 0
        self._environment = inherited | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
            "RES_OPTIONS": "attempts:0",
            # By default, Ray takes a minute to give a silent node up.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "2000",
            "RAY_health_check_failure_threshold": "3",
        }
        self.machines = []

    def start(self):
        self.head = self._machine()
        self.head.run("ip", "link", "add", "hub", "type", "bridge", check=True)
        _address(self.head, "hub", HEAD)
        self.head.start_ray(HEAD, "--head", "--port=6379", "--dashboard-host=127.0.0.1")
        self.head.await_ray()
        self.add_worker()

    def add_worker(self):
        self.worker, cable = self._machine(), f"veth{self._count}"
        far_end = ["peer", "name", "eth0", "netns", str(self.worker.first.pid)]
        in_head = ["nsenter", f"--target={self.head.first.pid}", "--net"]
        subprocess.run([*in_head, "ip", "link", "add", cable, "type", "veth", *far_end], check=True)
        self.head.run("ip", "link", "set", cable, "master", "hub", "up", check=True)
        address = f"10.99.0.{self._count}"
        _address(self.worker, "eth0", address)
        self.worker.start_ray(address, f"--address={HEAD}:6379")
        self.worker.await_ray()

    def vqalab(self, lab, *arguments, env=None):
        """As from a laptop with a tunnel to the dashboard."""
        return self.head.run(sys.executable, "-m", "vqalab", *arguments, cwd=lab.folder, env=env)

    def close(self):
        for machine in self.machines:
            with suppress(psutil.NoSuchProcess):
                machine.kill()

    def _machine(self):
        self._count += 1
        (folder := self._folder / str(self._count)).mkdir()
        self.machines.append(Machine(folder, self._environment))
        return self.machines[-1]


def _address(machine, device, address):
    machine.run("ip", "address", "add", f"{address}/24", "dev", device, check=True)
    machine.run("ip", "link", "set", device, "up", check=True)
