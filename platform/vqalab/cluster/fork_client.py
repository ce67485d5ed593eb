"""What an embedded Ray runs to start a worker. It has `fork_server.py` do that, and waits.

It imports only a few modules of Python's own, so that it starts at once.
"""

import json
import os
import socket
import sys
from pathlib import Path

ADDRESS_VARIABLE = "VQALAB_FORK_SERVER"


def _run_in_a_fork(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(json.dumps([str(Path.cwd()), dict(os.environ), sys.argv]).encode())
        server.shutdown(socket.SHUT_WR)
        server.recv(1)  # This returns when the worker has ended.


if __name__ == "__main__":
    try:
        _run_in_a_fork(os.environ[ADDRESS_VARIABLE])
    except ConnectionError:  # The server has been killed, so the worker starts in Ray's own way.
        script = next(word for word in sys.argv if word.endswith("default_worker.py"))
        stock = str(Path(script).with_name("setup_worker.py"))
        os.execv(sys.executable, [sys.executable, stock, *sys.argv[1:]])
