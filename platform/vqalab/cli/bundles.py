"""Defines the commands that export models, answer with them and serve them."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vqalab
from vqalab.cli.data_options import (
    Columns,
    Config,
    Format,
    Images,
    Where,
    parse_pairs,
    table_options,
)
from vqalab.cli.options import Address, AsJson, SetOptions, StudyFile, WorkspaceFolder
from vqalab.cli.output import announced, exit_on_error, print_result
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE

BundleFolder = Annotated[Path, Argument(help="A folder that `export` wrote.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the Python code in a bundle of someone's own family.")
]


@announced("Exporting the model")
def export(
    study: StudyFile,
    variant: Annotated[str, Argument(help="A variant, an ensemble, or 'best'.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder.")],
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    seed: Annotated[int | None, Option(help="By default, the best on validation.")] = None,
    split_seed: Annotated[int | None, Option(help="By default, the first.")] = None,
    dataset: Annotated[
        str | None, Option(help="Of a mix: the one to answer like. By default, the first.")
    ] = None,
    as_: Annotated[
        str, Option("--as", help="bundle, or transformers for a finetuned generator.")
    ] = "bundle",
    adapter: Annotated[
        bool, Option("--adapter", help="With --as transformers: only the LoRA adapter, for PEFT.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a trained model or ensemble as a self-contained bundle, or for transformers."""
    from vqalab.bundles.format import Bundle
    from vqalab.bundles.hub_export import CARD
    from vqalab.cli.display import show_export

    choice: dict = {"seed": seed, "split_seed": split_seed, "dataset": dataset}
    choice |= {"as_": as_, "adapter": adapter}
    with exit_on_error(as_json):
        folder = vqalab.export(
            study, variant, folder, set=overrides or (), workspace=workspace, **choice
        )
        if as_ == "bundle":
            result = {"bundle": str(folder), "card": Bundle.open(folder).card}
        else:
            result = {"folder": str(folder), "card": json.loads((folder / CARD).read_bytes())}
    print_result(result, as_json, show_export)


@announced("Loading the model")
def ask(
    bundle: BundleFolder,
    image: Path,
    question: str,
    choices: Annotated[
        list[str] | None, Option("--choice", help="One of the choices. May be repeated.")
    ] = None,
    objects: Annotated[
        list[str] | None, Option("--object", help="For UMAE: one in the image. May be repeated.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME=TEXT", help="One that the prompt names. May be repeated."),
    ] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Answer a question about an image, without Ray."""
    from vqalab.cli.display import show_reply

    with exit_on_error(as_json):
        from vqalab.bundles.format import Bundle
        from vqalab.bundles.request import AskRequest, image_bytes

        # These two checks fail at once, whereas `load` takes seconds to import torch.
        Bundle.open(bundle).index.require_trust(trust_code)
        texts = dict(parse_pairs("--column", columns or ()))
        fields = {"question": question, "choices": choices, "objects": objects, "columns": texts}
        request = AskRequest.parse(image_bytes(image), fields)
        model = vqalab.load(bundle, trust_code=trust_code)
        reply = model.ask(request.image, question, choices, objects=objects, columns=texts)
    print_result(reply, as_json, show_reply)


@announced("Loading the model and the questions")
def predict(
    bundle: BundleFolder,
    table: Annotated[
        str, Argument(help="The questions' file or folder; with --question, a folder of images.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="A .jsonl, .json, .csv or .parquet file.")],
    format: Format = "table",
    split: Annotated[str | None, Option(help="train, val or test.")] = None,
    images: Images = None,
    columns: Columns = None,
    where: Where = None,
    config: Config = None,
    missing_images: Annotated[
        str, Option(help="Questions without their image: error or skip.")
    ] = "error",
    question: Annotated[
        list[str] | None, Option(help="Ask this about every image of a folder. May be repeated.")
    ] = None,
    explain: Annotated[bool, Option(help="Also write explanations, if the model can.")] = True,
    batch_size: Annotated[int, Option(min=1)] = 64,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Answer a whole table or folder, without Ray. The same command continues after a stop."""
    with exit_on_error(as_json):
        options = table_options(columns, where, None, config)
        del options["slices"]
        answers = vqalab.predict(
            bundle,
            table,
            out,
            format=format,
            split=split,
            images=images,
            missing_images=missing_images,
            question=question or (),
            explain=explain,
            batch_size=batch_size,
            trust_code=trust_code,
            **options,
        )
    result = {"file": str(out.resolve()), "questions": answers.num_rows}
    print_result(result, as_json, lambda _: print(f"{answers.num_rows:,} answers are in {out}"))


@announced("Preparing the server")
def serve(
    target: Annotated[Path, Argument(metavar="FILE-OR-BUNDLE", help="Such as serve/best.yaml.")],
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    host: Annotated[str, Option(help="Any but loopback needs VQALAB_API_KEY.")] = "127.0.0.1",
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Address = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="Only write a config for `serve deploy` or KubeRay."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Serve models over HTTP, with a page to try them."""
    from vqalab.api import serving

    # This holds on to the real standard output, which `exit_on_error` redirects.
    announce = partial(print, file=sys.stdout, flush=True)
    with exit_on_error():
        if config and address:
            raise InputError(
                "--config only writes a file, so --address has no effect; leave one out"
            )
        if config:
            serving.write_serve_config(target, host, port, workspace, config, trust_code)
            announce(f"wrote {config}")
            return
        try:
            serving.serve(target, host, port, workspace, address, announce, trust_code)
        except KeyboardInterrupt:
            announce("Stopped.")
