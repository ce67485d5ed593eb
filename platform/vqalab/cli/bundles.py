"""The commands that go from results to answers."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from vqalab.cli.guard import AsJson, guarded
from vqalab.cli.studies import Address, Overrides, StudyFile, WorkspaceFolder
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE


def export(
    study: StudyFile,
    variant: Annotated[str, typer.Argument(help="A variant, an ensemble, or 'best'.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    overrides: Overrides = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    seed: Annotated[int | None, typer.Option(help="By default, the best on validation.")] = None,
    split_seed: Annotated[int | None, typer.Option(help="By default, the first.")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Of a mix: the one to answer like. By default, the first.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a trained model or ensemble as a self-contained bundle."""
    from vqalab.api import serving
    from vqalab.bundles.card import card_parts
    from vqalab.bundles.format import Bundle
    from vqalab.cli.display import show

    choice = {"seed": seed, "split_seed": split_seed, "dataset": dataset}
    with guarded(as_json):
        written = serving.export(
            study,
            variant,
            folder,
            set=overrides or (),
            workspace=workspace,
            **choice,  # type: ignore[arg-type]
        )
        card = Bundle.open(written).card
    if as_json:
        print(json.dumps({"bundle": str(written), "card": card}))
    else:
        show(*card_parts(card))
        print(f"\nBundle: {written}")


def ask(
    bundle: Annotated[Path, typer.Argument(help="A folder that `export` wrote.")],
    image: Annotated[Path, typer.Argument()],
    question: Annotated[str, typer.Argument()],
    choices: Annotated[
        list[str] | None, typer.Option("--choice", help="One of the choices. May be repeated.")
    ] = None,
    objects: Annotated[
        list[str] | None,
        typer.Option("--object", help="For UMAE: one in the image. May be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question about an image, without Ray."""
    from vqalab.cli.display import show_reply

    with guarded(as_json):
        from vqalab.bundles.format import Bundle
        from vqalab.bundles.request import AskRequest
        from vqalab.store.files import File

        Bundle.open(bundle)  # these two fail at once, where torch takes seconds to import
        AskRequest.of(content := File(str(image)).read_bytes(), {"question": question})
        from vqalab.bundles.model import load

        reply = load(bundle).ask(content, question, choices, objects=objects)
    if as_json:
        print(json.dumps(reply))
    else:
        show_reply(reply)


def serve(
    target: Annotated[
        Path, typer.Argument(metavar="FILE-OR-BUNDLE", help="Such as serve/best.yaml.")
    ],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs VQALAB_API_KEY.")] = "127.0.0.1",
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Address = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only write a config for `serve deploy` or KubeRay."),
    ] = None,
) -> None:
    """Serve models over HTTP, with a page to try them."""
    from vqalab.api import serving

    output = sys.stdout

    def say(line: str) -> None:
        print(line, file=output, flush=True)

    with guarded():
        if config and address:
            raise InputError("--config only writes a file, so --address has no effect")
        if config:
            serving.write_serve_config(target, host, port, workspace, config)
            say(f"wrote {config}")
            return
        try:
            serving.serve(target, host, port, workspace, address, say)
        except KeyboardInterrupt:
            say("Stopped.")
