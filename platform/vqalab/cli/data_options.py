"""The options that say which questions to read."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Option

from vqalab.errors import InputError, shortened

FORMATS = (
    "table, hub, llava, vqa-v1, vqa-v2, vqa-cp-v1, vqa-cp-v2, okvqa, aokvqa, vqa-x, vcr, gqa, "
    "textvqa, vizwiz or e-snli-ve."
)
PATHS = "The dataset's file, folder, zip or glob, or its name on the hub."

Format = Annotated[str, Option("--format", help=FORMATS)]
DataPath = Annotated[str, Option("--path", help=PATHS)]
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


def table_options(columns: Columns, where: Where, slices: Slices, config: Config) -> dict[str, Any]:
    """As a study's `data` block has them. `NAME=` leaves a column unread."""
    wanted: dict[str, list[str]] = {}
    for column, value in _pairs("--where", where or ()):
        wanted.setdefault(column, []).append(value)
    listed = [pair for text in columns or () for pair in text.split(",")]
    return {
        "columns": {name: column or None for name, column in _pairs("--columns", listed)},
        "where": wanted,
        "slices": [column for text in slices or () for column in text.split(",")],
        "config": config,
    }


def _pairs(option: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    if malformed := [text for text in texts if "=" not in text]:
        raise InputError(f"{option} {shortened(malformed[0])}: expected a name, = and a value")
    return [(text.partition("=")[0].strip(), text.partition("=")[2].strip()) for text in texts]
