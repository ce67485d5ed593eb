"""Defines the `data` commands."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from vqalab.cli.data_options import (
    PATH_HELP,
    Columns,
    Config,
    DataPath,
    Format,
    Images,
    Slices,
    Where,
    WordVectors,
    table_options,
)
from vqalab.cli.options import AsJson
from vqalab.cli.output import EXIT_BAD_INPUT, announced, exit_on_error, print_result
from vqalab.errors import InputError

app = Typer(help="Get, check and re-split datasets.", no_args_is_help=True)


@app.command()
def fetch(
    name: Annotated[
        str,
        Argument(
            help="vqa-v1, vqa-v2, vqa-cp-v1, vqa-cp-v2, okvqa, aokvqa, vqa-x, vcr, coco, "
            "coco-test2015, coco-test2017, glove or spice."
        ),
    ],
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="By default data/NAME.")] = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Another server with the same file names.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Download a public dataset or tool. An interrupted download continues."""
    from vqalab.data.fetch import download

    with exit_on_error(as_json):
        files = [str(file) for file in download.fetch(name, folder, mirror)]
    print(json.dumps({"files": files}) if as_json else "\n".join(files))


@app.command()
@announced("Checking the data")
def check(
    formats: Annotated[
        list[str], Option("--format", help="Repeat it and --path to compare datasets.")
    ],
    paths: Annotated[list[str], Option("--path", help=PATH_HELP)],
    images: Images = None,
    columns: Columns = None,
    where: Where = None,
    slices: Slices = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Count questions, find overlaps between splits and datasets, and list every bad record."""
    from vqalab.api.scoring import find_source
    from vqalab.cli.display import show_check
    from vqalab.data.check import check_datasets

    with exit_on_error(as_json):
        if len(formats) != len(paths):
            raise InputError("give one --path for each --format")
        options = table_options(columns, where, slices, config)
        sources = [find_source(*pair, **options) for pair in zip(formats, paths, strict=True)]
        report = check_datasets(sources, images)
    print_result(report, as_json, show_check)
    for problem in report["problems"]:
        print(f"error: {problem}", file=sys.stderr)
    raise Exit(EXIT_BAD_INPUT if report["problems"] else 0)


@app.command()
@announced("Splitting the data")
def split(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write the four files.")],
    format: Annotated[str, Option(help="vqa-v1 or vqa-v2.")],
    path: DataPath,
    seed: Annotated[int, Option(min=0, help="As a study's split seed.")] = 0,
    test_share: Annotated[float, Option(min=0.01, max=0.99, show_default="1/3")] = 1 / 3,
    as_json: AsJson = False,
) -> None:
    """Write a changing-priors split of VQA as VQA-CP's files."""
    from vqalab.api.scoring import find_source
    from vqalab.data.vqa_cp import write_vqa_cp

    with exit_on_error(as_json):
        result = write_vqa_cp(find_source(format, path), folder, seed, test_share)
    counts, coverage = result["counts"], result["coverage"]
    summary = (
        f"{counts['train']:,} train and {counts['test']:,} test questions, in format "
        f"{result['format']}. Train covers {coverage['question_words']}% of test's question words, "
        f"and its top 1,000 answers {coverage['answers']}% of test's."
    )
    print(json.dumps(result) if as_json else "\n".join([*result["files"], summary]))


@app.command()
@announced("Reading the data")
def agreement(
    format: Format,
    path: DataPath,
    split: Annotated[str | None, Option(help="By default, all that have answers.")] = None,
    word_vectors: WordVectors = None,
    as_json: AsJson = False,
) -> None:
    """Score the annotators' own answers against each other."""
    from vqalab.api.scoring import find_source
    from vqalab.cli.display import show_agreement
    from vqalab.data.word_vectors import resolve_vectors
    from vqalab.metrics.agreement import human_agreement
    from vqalab.settings import path_or_hub_name

    with exit_on_error(as_json):
        vectors = resolve_vectors(path_or_hub_name(word_vectors)) if word_vectors else None
        source = find_source(format, path)
        scores = human_agreement(source.read(split, source.reading(for_scoring=True)), vectors)
    print_result(scores, as_json, show_agreement)


@app.command()
@announced("Reading the data")
def show(
    id: Annotated[str, Argument(help="A question's id.")],
    format: Format,
    path: DataPath,
    split: Annotated[str | None, Option(help="Where several splits have that id.")] = None,
    images: Images = None,
    columns: Columns = None,
    where: Where = None,
    slices: Slices = None,
    config: Config = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save its image as a PNG, with VCR's highlights.")
    ] = None,
) -> None:
    """Print one question as vqalab reads it."""
    from vqalab.api.scoring import find_source
    from vqalab.data.show import find_question, load_question_image

    with exit_on_error():
        source = find_source(format, path, **table_options(columns, where, slices, config))
        question = find_question(source, id, split, reading := source.reading())
        for note in reading.notes:
            print(note)
        if save:
            image = load_question_image(source, question, images)
            with save.open("xb") as file:
                image.save(file, "PNG")
    print(json.dumps(question, indent=2, ensure_ascii=False))
