"""Defines the `score` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vqalab
from vqalab.cli.data_options import (
    FORMAT_HELP,
    PATH_HELP,
    Columns,
    Config,
    Slices,
    Where,
    WordVectors,
    table_options,
)
from vqalab.cli.options import AsJson
from vqalab.cli.output import announced, exit_on_error
from vqalab.errors import InputError


@announced("Scoring the predictions")
def score(
    predictions: Annotated[
        list[Path], Argument(help="One file, or several to compare with the first.")
    ],
    format: Annotated[
        str | None, Option(help=f"{FORMAT_HELP} None if the file holds its references.")
    ] = None,
    path: Annotated[str | None, Option(help=PATH_HELP)] = None,
    split: Annotated[str | None, Option(help="train, val or test.")] = None,
    text: Annotated[
        str | None,
        Option(help="What bare texts are: answer, choice, explanation, or both ('A because E')."),
    ] = None,
    column: Annotated[
        list[str] | None, Option(help="The one column that holds the predictions.")
    ] = None,
    id_column: Annotated[str | None, Option(help="The column that holds the ids.")] = None,
    columns: Columns = None,
    where: Where = None,
    slices: Slices = None,
    config: Config = None,
    missing: Annotated[
        str, Option(help="Questions without a prediction: error, wrong (score 0) or skip.")
    ] = "error",
    ignore_extra: Annotated[
        bool, Option("--ignore-extra", help="Leave out ids that are not in the split.")
    ] = False,
    evaluator: Annotated[
        str | None,
        Option(
            help="By default the dataset's own: vqa-2021, vqa-2017, exact, any, textvqa, "
            "vizwiz, relaxed or anls."
        ),
    ] = None,
    word_vectors: WordVectors = None,
    answer_bertscore: Annotated[
        bool, Option("--answer-bertscore", help="Also score the answers by BERTScore.")
    ] = False,
    metrics: Annotated[
        str | None,
        Option(help="Of explanations, by commas: bleu, rouge_l, meteor, cider, spice, bertscore."),
    ] = None,
    explanations: Annotated[
        str | None, Option(help="Whose explanations count: right (default), majority or all.")
    ] = None,
    tokenizer: Annotated[str | None, Option(help="ptb (default), or none as in e-ViL.")] = None,
    bertscore_model: Annotated[
        str | None, Option(help="By default DistilBERT, as in e-ViL.")
    ] = None,
    per_question: Annotated[
        Path | None, Option(metavar="FILE", help="Save each question's values as .parquet or .csv.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score prediction files against a dataset, or against the references that they hold."""
    from vqalab.cli.display import show_tables
    from vqalab.report.formats import table_writer

    with exit_on_error(as_json):
        if column and len(column) > 1:
            raise InputError("--column takes one column; score each in a call of its own")
        # This refuses an unknown file type before any time is spent on scoring.
        save = table_writer(per_question) if per_question else None
        scores = vqalab.score(
            predictions,
            format,
            path,
            split,
            text=text,
            column=column[0] if column else None,
            id_column=id_column,
            **table_options(columns, where, slices, config),
            missing=missing,
            ignore_extra=ignore_extra,
            answer_bertscore=answer_bertscore,
            evaluator=evaluator,
            word_vectors=word_vectors,
            metrics=metrics,
            explanations=explanations,
            tokenizer=tokenizer,
            bertscore_model=bertscore_model,
        )
        if save:
            save(scores.questions)
    if as_json:
        print(json.dumps(scores.as_json()))
    else:
        show_tables(scores.tables, scores.notes)
