"""Exporting and serving, from the command line and from Python."""

import os
import queue
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

from vqalab.api.studies import Overrides, finished_plan, opened_for_reading
from vqalab.bundles import export as exporting
from vqalab.cluster.connection import connected
from vqalab.cluster.hardware import local_node
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE
from vqalab.serving.launching import fitted, launch_of, require_free, serve_config
from vqalab.serving.settings import Launch, ModelSource
from vqalab.settings import absolute
from vqalab.store.paths import replacing


def export(
    study: str | Path,
    variant: str,
    folder: str | Path,
    *,
    set: Overrides = (),
    workspace: str | Path = DEFAULT_WORKSPACE,
    seed: int | None = None,
    split_seed: int | None = None,
    dataset: str | None = None,
) -> Path:
    """Write a finished variant or ensemble, or the study's `best`, into a new folder as a bundle.

    Among its grid points and seeds, validation accuracy chooses.
    """
    with opened_for_reading(workspace) as opened:
        plan = finished_plan(study, set, opened)
        cell = exporting.chosen_cell(plan, variant, seed, split_seed)
        exporting.export(plan, cell, target := absolute(folder), dataset)
    return target


def serve(
    target: str | Path,
    host: str,
    port: int,
    workspace: str | Path,
    address: str | None,
    say: Callable[[str], None],
) -> None:
    """On a cluster, deploy and return. Otherwise serve until interrupted, and reload on SIGHUP."""
    launch = _launch(target, host, workspace)
    reloads: queue.SimpleQueue[None] = queue.SimpleQueue()
    if not address:
        signal.signal(signal.SIGHUP, lambda *_: reloads.put(None))
        require_free(host, port)
        fitted(launch, [local_node()], is_private=True)
    print("Starting…" + " A busy cluster makes this wait." * bool(address), file=sys.stderr)
    with connected(address):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's own prints a stack
        from vqalab.serving.server import deploy

        def start(launch: Launch) -> None:
            url = deploy(launch, host, port, is_private=not address)
            say(f"Serving {', '.join(launch.bundles)} at {url}")

        start(launch)
        if address:
            return
        say(f"Ctrl-C stops; `kill -HUP {os.getpid()}` loads the models again.")
        while True:
            reloads.get()
            try:
                start(new := _launch(target, host, workspace))
                launch = new
            except Exception as error:  # whatever it is, the models that work must go on
                say(f"Not updated: {error}")
                start(launch)


def write_serve_config(
    target: str | Path, host: str, port: int, workspace: str | Path, file: str | Path
) -> None:
    if (path := absolute(file)).exists():
        raise InputError(f"{file}: already exists")
    config = serve_config(_launch(target, host, workspace), host, port)
    with replacing(path) as partial:
        YAML().dump(config, partial)


def _launch(target: str | Path, host: str, workspace: str | Path) -> Launch:
    stack = ExitStack()
    opened = cache(lambda: stack.enter_context(opened_for_reading(workspace)))
    plan_of = cache(lambda study, *changes: finished_plan(study, changes, opened()))

    def exported(source: ModelSource) -> Path:
        plan = plan_of(source.study, *source.set)
        cell = exporting.chosen_cell(plan, source.variant, source.seed, source.split_seed)
        return exporting.in_workspace(plan, cell, source.dataset)

    with stack:
        return launch_of(target, host, exported)
