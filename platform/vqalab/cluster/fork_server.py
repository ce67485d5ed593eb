"""The process from which an embedded Ray's workers are forked, with Ray's libraries imported.

Ray starts a new interpreter for each worker, which spends seconds on imports, and one launch of Ray
Train needs five workers. So Ray runs `fork_client.py` instead, which passes its command line to
this server. The server never imports torch, so that no thread pool or CUDA state is inherited.
"""

import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vqalab.cluster import fork_client, ray_internals

# None of these may import huggingface_hub either, which reads a worker's variables at its import.
_PRELOADED = ("vqalab.cluster.train_workers", "vqalab.cluster.trainable")


@contextmanager
def forked_workers(folder: Path) -> Iterator[dict[str, str]]:
    """Have a Ray that starts in this block fork its workers. Yield the variables that it needs."""
    if sys.platform != "linux":  # The system libraries of macOS do not survive a fork.
        yield {}
        return
    address = str(folder / "fork")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,  # It closes when this process ends, however that happens.
            pass_fds=[listener.fileno()],
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # for this very vqalab
            process_group=0,  # Ctrl-C must not reach it, since the run may still need a worker.
        )
    with server, ray_internals.workers_started_by(fork_client.__file__):
        try:
            yield {fork_client.ADDRESS_VARIABLE: address}
        finally:
            server.kill()


def _fork_for_each_client(listener: socket.socket) -> socket.socket:
    """Serve until standard input closes. Only a forked child returns, with its client."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ended workers then leave no zombies.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return client
        client.close()
    raise SystemExit


def _take_the_place_of(client: socket.socket) -> None:
    """Take on the client's streams, folder, environment and command line."""
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with client.makefile("rb") as request:
        folder, variables, sys.argv = json.load(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    os.setpgid(0, 0)  # Ray ends a worker's process group with it.
    with suppress(OSError):  # As Ray has it, the kernel then kills a worker before the driver.
        Path("/proc/self/oom_score_adj").write_text("1000")
    importlib.import_module("numpy.random").seed()  # or all workers would draw the same numbers
    client.detach()  # The client ends once this process has ended, and so has closed it.


if __name__ == "__main__":
    for name in _PRELOADED:
        importlib.import_module(name)
    _take_the_place_of(_fork_for_each_client(socket.socket(fileno=int(sys.argv[1]))))
    ray_internals.become_worker()
