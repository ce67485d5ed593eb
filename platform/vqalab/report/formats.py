"""Writing tables for the terminal, Markdown, HTML and CSV, with labels safely escaped."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich import box
from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from vqalab.errors import InputError
from vqalab.report.table import ABSENT, Table
from vqalab.store.paths import replacing

_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&~$]")
_ESTIMATE = re.compile(r"([+−]?\d[\d,]*(?:\.\d+)?)(?: ± ([\d.]+))?(\*)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)")


class TableDisplay:
    """A base class that shows its `tables` and `notes` in a terminal, a notebook or `print`."""

    tables: list[Table]
    notes: list[str]

    def __rich__(self) -> RenderableType:
        return terminal(self.tables, self.notes)

    def __repr__(self) -> str:
        console = Console(width=120, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()

    def _repr_html_(self) -> str:
        return render_html("tables.html", tables=self.tables, notes=self.notes)


def terminal(tables: Sequence[Table], notes: Sequence[str]) -> RenderableType:
    blocks: list[RenderableType] = []
    for table in tables:
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index, title in enumerate(table.header):
            is_text = index < table.text_columns
            justify: JustifyMethod = "left" if is_text else "right"
            grid.add_column(Text(title), justify=justify, overflow="fold", no_wrap=not is_text)
        for row in table.rows:
            grid.add_row(*map(Text, row))
        blocks += [Text(table.title, "bold"), grid, Text()]
    return Group(*blocks, *(Text(note, "dim") for note in notes))


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_MARKS.sub(r"\\\g<0>", text)

    lines = []
    for table in tables:
        rule = ["---" if i < table.text_columns else "---:" for i in range(len(table.header))]
        header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
        lines += [f"## {escape(table.title)}", ""]
        lines += [*(f"| {' | '.join(row)} |" for row in (header, rule, *rows)), ""]
    return "\n".join([*lines, *(f"- {escape(note)}" for note in notes), ""])


def render_html(template: str, **values: Any) -> str:
    """Fill in one of the templates in `report/page`, which escape every value."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Most commands need no Jinja.

    loader = PackageLoader("vqalab.report", "page")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return jinja.get_template(template).render(values)


def render_page(page: str, /, **values: Any) -> str:
    """Fill in `page`.html with its style and its script, the only one that it allows to run."""
    assets = Path(__file__).with_name("page")
    style, script = (
        "".join((assets / f"{name}.{kind}").read_text("utf-8") for name in ("page", page))
        for kind in ("css", "js")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values |= {"style": style, "script": script, "script_hash": script_hash}
    return render_html(f"{page}.html", **values)


def to_csv(table: Table) -> str:
    """Write a table with numbers alone in their cells: ± and * get columns of their own."""
    columns: list[list[Any]] = []
    for index, title in enumerate(table.header):
        is_text = index < table.text_columns
        cells = [_parse_cell(row[index], is_text) for row in table.rows]
        columns.append([title, *(mean for mean, _, _ in cells)])
        if any(half_width != "" for _, half_width, _ in cells):
            columns.append([f"{title} ±", *(half_width for _, half_width, _ in cells)])
        if any(star for _, _, star in cells):
            columns.append([f"{title} significant", *(star for _, _, star in cells)])
    header, *rows = zip(*columns, strict=True)
    return csv_text(header, rows)


def _parse_cell(cell: str, is_text: bool) -> tuple[Decimal | str, Decimal | str, str]:
    """Return a cell's value, its half width, and "yes" for a star. What it lacks is empty."""
    if is_text or not (match := _ESTIMATE.fullmatch(cell)):
        return "" if cell == ABSENT else cell, "", ""
    mean, half_width, star = match.groups()
    return (
        _parse_decimal(mean),
        _parse_decimal(half_width) if half_width else "",
        "yes" if star else "",
    )


def _parse_decimal(text: str) -> Decimal:
    return Decimal(text.replace("−", "-").replace(",", ""))


def table_writer(file: Path) -> Callable[[pa.Table], None]:
    """Return a function that saves a table to `file`, whose name is checked before any work."""
    if file.suffix not in (".csv", ".parquet"):
        raise InputError(f"{file}: the name must end in .csv or .parquet")
    if file.exists():
        raise InputError(f"{file}: already exists")

    def write(table: pa.Table) -> None:
        with replacing(file) as partial:
            if file.suffix == ".parquet":
                pq.write_table(table, partial)
            else:
                rows = zip(*table.to_pydict().values(), strict=True)
                partial.write_text(csv_text(table.column_names, rows), encoding="utf-8")

    return write


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    lines = ([_csv_field(value) for value in row] for row in (header, *rows))
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def _csv_field(value: Any) -> Any:
    """Shorten a float, and quote text that a spreadsheet would run as a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    is_risky = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky and not _SIGNED_NUMBER.fullmatch(value) else value
