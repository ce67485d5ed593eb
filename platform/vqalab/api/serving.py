"""Exports and serves models, for the commands and for Python users."""

import os
import queue
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

from vqalab.api.studies import Overrides, StudySource, finished_plan, opened_for_reading
from vqalab.bundles.export import choose_cell, export_cell, export_to_workspace, member_cell
from vqalab.bundles.hub_export import export_for_transformers
from vqalab.cluster.connection import connected, require_supported_system
from vqalab.cluster.hardware import local_node
from vqalab.errors import InputError
from vqalab.hosts import is_loopback
from vqalab.paths import DEFAULT_WORKSPACE
from vqalab.serving.guard import KEY_VARIABLE
from vqalab.serving.launching import fit_to_nodes, read_launch, require_free_port, serve_config
from vqalab.serving.settings import Launch, ModelSource
from vqalab.settings import absolute
from vqalab.store.paths import replacing


def export(
    study: StudySource,
    variant: str,
    folder: str | Path,
    *,
    set: Overrides = (),
    workspace: str | Path = DEFAULT_WORKSPACE,
    seed: int | None = None,
    split_seed: int | None = None,
    dataset: str | None = None,
    as_: str = "bundle",
    adapter: bool = False,
) -> Path:
    """Write a trained model or ensemble as a bundle, a folder that `vqalab.load` opens anywhere.

    Validation accuracy chooses among the variant's grid points, and then among its seeds. Test
    accuracy never chooses.

    Args:
        study: The study's YAML file or its dictionary. The study must have been run.
        variant: The id of a variant or an ensemble, or `"best"` for the study's best row.
        folder: Where to write the bundle. It must be new or empty.
        set: The overrides with which the study was run.
        workspace: The workspace in which the study was run.
        seed: The seed to export. By default it is the best on validation.
        split_seed: The split seed to export. By default it is the first.
        dataset: In a mix of datasets, the one to answer like. By default it is the first that is
            tested.
        as_: With `"transformers"`, a finetuned generator is written as a folder that transformers
            loads, in place of a bundle.
        adapter: For transformers, write only the LoRA adapter, in PEFT's format.

    Returns:
        The folder, as an absolute path.

    Raises:
        InputError: The variant is unknown, has not finished, or cannot be exported, as an oracle
            cannot; or the folder holds files already.

    Example:
        >>> vqalab.run("ablations/quickstart.yaml")
        >>> folder = vqalab.export("ablations/quickstart.yaml", "best", "my-bundle")
        >>> model = vqalab.load(folder)
    """
    if as_ not in ("bundle", "transformers"):
        raise InputError(f"--as: choose bundle or transformers, not '{as_}'")
    if adapter and as_ == "bundle":
        raise InputError("--adapter needs --as transformers")
    with opened_for_reading(workspace) as store:
        plan, target = finished_plan(study, set, store), absolute(folder)
        cell = choose_cell(plan, variant, seed, split_seed)
        if as_ == "bundle":
            export_cell(plan, cell, target, dataset)
        else:
            export_for_transformers(plan, cell, target, dataset, as_adapter=adapter)
    return target


def serve(
    target: str | Path,
    host: str,
    port: int,
    workspace: str | Path,
    address: str | None,
    announce: Callable[[str], None],
    trust_code: bool = False,
) -> None:
    """Serve `target`, a bundle or a deployment file, and pass lines for the user to `announce`.

    With the `address` of a cluster, this deploys there and returns. Otherwise it starts a private
    Ray, serves until it is interrupted, and reads `target` again on each SIGHUP.
    """
    require_supported_system()
    launch = _prepare_launch(target, host, workspace, trust_code)
    reloads: queue.SimpleQueue[None] = queue.SimpleQueue()
    if not address:
        signal.signal(signal.SIGHUP, lambda *_: reloads.put(None))
        # These two checks fail at once, whereas Ray takes seconds to start.
        require_free_port(host, port)
        fit_to_nodes(launch, [local_node()], is_private=True)
    print("Starting… A busy cluster makes this wait." if address else "Starting…", file=sys.stderr)
    with connected(address):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's handler prints a stack.
        from vqalab.serving.server import deploy

        def start(launch: Launch) -> None:
            url = deploy(launch, host, port, is_private=not address)
            announce(f"Serving {', '.join(launch.bundles)} at {url}")

        start(launch)
        if address:
            return
        announce(f"Ctrl-C stops; `kill -HUP {os.getpid()}` loads the models again.")
        while True:
            reloads.get()
            try:
                start(update := _prepare_launch(target, host, workspace, trust_code))
                launch = update
            except Exception as error:  # Whatever went wrong, the models that work must go on.
                announce(f"The update failed, so the earlier models are still served: {error}")
                start(launch)


def write_serve_config(
    target: str | Path,
    host: str,
    port: int,
    workspace: str | Path,
    file: str | Path,
    trust_code: bool = False,
) -> None:
    """Write a new `file` with which `serve deploy` or KubeRay can serve `target`."""
    if (path := absolute(file)).exists():
        raise InputError(f"{file}: already exists; name a new file")
    config = serve_config(_prepare_launch(target, host, workspace, trust_code), host, port)
    with replacing(path) as partial:
        YAML().dump(config, partial)
    if is_loopback(host):
        print(
            f"note: with --host {host}, only the nodes themselves reach the models. For a "
            f"Kubernetes Service or a load balancer, set {KEY_VARIABLE} and use --host 0.0.0.0",
            file=sys.stderr,
        )


def _prepare_launch(
    target: str | Path, host: str, workspace: str | Path, trust_code: bool
) -> Launch:
    """Return the launch for `target`, after exporting any models that it takes from studies."""
    stack = ExitStack()
    # The workspace is opened only if a study is named, and each study is planned once.
    open_workspace = cache(lambda: stack.enter_context(opened_for_reading(workspace)))
    plan_study = cache(lambda study, overrides: finished_plan(study, overrides, open_workspace()))

    def export_source(source: ModelSource) -> Path:
        plan = plan_study(source.study, tuple(source.set))
        cell = choose_cell(plan, source.variant, source.seed, source.split_seed)
        if source.member:
            cell = member_cell(plan, cell, source.member)
        return export_to_workspace(plan, cell, source.dataset)

    with stack:
        return read_launch(target, host, export_source, trust_code)
