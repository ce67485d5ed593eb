"""Defines the options that say which questions to read, and how to score them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from vqalab.errors import InputError, shortened

FORMAT_HELP = (
    "table, hub, llava, vqa-v1, vqa-v2, vqa-cp-v1, vqa-cp-v2, okvqa, aokvqa, vqa-x, vcr, gqa, "
    "textvqa, vizwiz or e-snli-ve."
)
PATH_HELP = "The dataset's file, folder, zip or glob, or its name on the hub."

Format = Annotated[str, Option(help=FORMAT_HELP)]
DataPath = Annotated[str, Option(help=PATH_HELP)]
Images = Annotated[Path | None, Option(help="The images' folder or zip.")]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=COLUMN",
        help="A table's column for the image, answer and so on. May be repeated.",
    ),
]
Where = Annotated[
    list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep only these rows. May be repeated.")
]
Slices = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Break down by its values. May be repeated.")
]
Config = Annotated[str | None, Option(help="Of a dataset in the hub's layout that has several.")]
WordVectors = Annotated[
    str | None, Option(help="A GloVe file or hub encoder that maps answers to the nearest choice.")
]


def table_options(columns: Columns, where: Where, slices: Slices, config: Config) -> dict[str, Any]:
    """Return the options as a study's `data` block has them. `NAME=` leaves a column unread."""
    values_by_column: dict[str, list[str]] = {}
    for column, value in parse_pairs("--where", where or ()):
        values_by_column.setdefault(column, []).append(value)
    mappings = [pair for text in columns or () for pair in text.split(",")]
    return {
        "columns": {name: column or None for name, column in parse_pairs("--columns", mappings)},
        "where": values_by_column,
        "slices": [column for text in slices or () for column in text.split(",")],
        "config": config,
    }


def parse_pairs(option: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    """Split each `name=value` that was given to `option`."""
    if malformed := [text for text in texts if "=" not in text]:
        raise InputError(f"{option} {shortened(malformed[0])}: expected a name, = and a value")
    pairs = (text.split("=", 1) for text in texts)
    return [(name.strip(), value.strip()) for name, value in pairs]
