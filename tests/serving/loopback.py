"""The server's application on a port of loopback, without Ray."""

import socket
import threading
from unittest.mock import patch

import uvicorn

from vqalab.serving.guard import key_digest
from vqalab.serving.routes import create_app
from vqalab.serving.service import Service
from vqalab.serving.settings import Launch


def _unbatched(**_):
    """Stand in for `serve.batch`, which is the only part of a `Service` that needs Ray."""

    def decorate(answer_batch):
        async def answer(request):
            return (await answer_batch([request]))[0]

        return answer

    return decorate


def load_app(folders, key=None):
    """Return the application that serves `{model's name: bundle}`."""
    launch = Launch(bundles={name: str(folder) for name, folder in folders.items()}, gpus=0)
    with patch("ray.serve.batch", _unbatched):
        return create_app(Service(launch, "replica"), key and key_digest(key))


class LoopbackServer:
    """Serves `app`, which a test may replace at any time, as an update would."""

    def __init__(self, app):
        self.app, listener = app, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"

        async def current_app(*arguments):
            await self.app(*arguments)

        # Uvicorn's "auto" loop would change the event loop policy of the whole process.
        options = {"loop": "asyncio", "lifespan": "off", "ws": "none", "log_config": None}
        self._server = uvicorn.Server(uvicorn.Config(current_app, interface="asgi3", **options))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()
