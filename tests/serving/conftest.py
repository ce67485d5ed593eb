import socket

import pytest

from vqalab.serving.settings import Launch


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="package")
def deploy(ray_running, bundles):
    """Yield a function that serves `{model's name: test bundle}` and returns a URL."""
    from ray import serve

    from vqalab.serving import server

    port = free_port()

    def deploy(models, **settings):
        folders = {name: str(bundles / folder) for name, folder in models.items()}
        launch = Launch(bundles=folders, threads=1, gpus=0, **settings)
        return server.deploy(launch, "127.0.0.1", port, is_private=True)

    yield deploy
    serve.shutdown()


@pytest.fixture(scope="module")
def url(deploy):
    return deploy({name: name for name in ("both", "san", "umae")})
