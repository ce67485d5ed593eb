"""The `score` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vqalab.cli.guard import AsJson, DataPath, Format, WordVectors, guarded


def score(
    predictions: Annotated[
        list[Path], Argument(help="One file, or several to compare with the first.")
    ],
    format: Format,
    path: DataPath,
    split: Annotated[str | None, Option(help="train, val or test.")] = None,
    text: Annotated[
        str | None,
        Option(help="What bare texts are: answer, choice, explanation, or both ('A because E')."),
    ] = None,
    column: Annotated[str | None, Option(help="The one column that holds the predictions.")] = None,
    missing: Annotated[
        str, Option(help="Questions without a prediction: error, wrong (score 0) or skip.")
    ] = "error",
    ignore_extra: Annotated[
        bool, Option("--ignore-extra", help="Leave out ids that are not in the split.")
    ] = False,
    evaluator: Annotated[str | None, Option(help="vqa-2021 (default) or vqa-2017.")] = None,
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
    """Score prediction files against a dataset."""
    from vqalab import score_api
    from vqalab.cli.display import show
    from vqalab.report.formats import table_writer

    with guarded(as_json):
        save = table_writer(per_question) if per_question else None
        scores = score_api.score(
            predictions,
            format,
            path,
            split,
            text=text,
            column=column,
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
        show(scores.tables, scores.notes)
