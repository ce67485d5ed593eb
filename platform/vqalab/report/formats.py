"""Drawing tables for the terminal, Markdown, LaTeX, HTML and CSV. Labels stay text in each."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from vqalab.errors import InputError
from vqalab.report.table import ABSENT, Table
from vqalab.store.paths import replacing

_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&~$]")
_ESTIMATE = re.compile(r"([+−]?\d[\d,]*(?:\.\d+)?)(?: ± ([\d.]+))?(\*)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Displayed:
    """Shows its `tables` and `notes` in a terminal, in a notebook and when printed."""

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
        return html_fragment(self.tables, self.notes)


def terminal(tables: Sequence[Table], notes: Sequence[str]) -> RenderableType:
    parts: list[RenderableType] = []
    for table in tables:
        drawn = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for index, title in enumerate(table.header):
            is_text = index < table.text_columns
            drawn.add_column(
                Text(title),
                justify="left" if is_text else "right",
                overflow="fold",
                no_wrap=not is_text,
            )
        for row in table.rows:
            drawn.add_row(*map(Text, row))
        parts += [Text(table.title, "bold"), drawn, Text()]
    return Group(*parts, *(Text(note, "dim") for note in notes))


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_MARKS.sub(r"\\\g<0>", text)

    lines = []
    for table in tables:
        rule = ["---" if i < table.text_columns else "---:" for i in range(len(table.header))]
        header, *rows = ([escaped(cell) for cell in row] for row in (table.header, *table.rows))
        lines += [f"## {escaped(table.title)}", ""]
        lines += [*(f"| {' | '.join(row)} |" for row in (header, rule, *rows)), ""]
    return "\n".join([*lines, *(f"- {escaped(note)}" for note in notes), ""])


def latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    def escaped(text: str) -> str:
        return unicode_to_latex(text, unknown_char_warning=False)

    def line(cells: Sequence[str]) -> str:
        # After a line break, LaTeX would take a leading [ or * for an argument.
        guard = "{}" if cells[0].startswith(("[", "*")) else ""
        return f"    {guard}{' & '.join(map(escaped, cells))} \\\\"

    lines = [r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}."]
    for index, table in enumerate(tables):
        caption = " ".join([f"{table.title}.", *(notes if index == 0 else ())])
        lines += [
            r"\begin{table}",
            r"  \centering",
            rf"  \caption{{{escaped(caption)}}}",
            rf"  \begin{{tabular}}{{{('l' * table.text_columns).ljust(len(table.header), 'r')}}}",
            r"    \toprule",
            line(table.header),
            r"    \midrule",
            *map(line, table.rows),
            r"    \bottomrule",
            r"  \end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def html_fragment(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    drawn = (
        f"<table><caption>{html.escape(table.title)}</caption>{line('th', table.header)}"
        f"{''.join(line('td', row) for row in table.rows)}</table>"
        for table in tables
    )
    return "".join([*drawn, *(f"<p>{html.escape(note)}</p>" for note in notes)])


def table_csv(table: Table) -> str:
    """As it is shown, but with numbers alone in their cells: ± and * get columns of their own."""
    columns: list[list[Any]] = []
    for index, title in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        found = [None if index < table.text_columns else _ESTIMATE.fullmatch(own) for own in cells]
        means = (_decimal(own[1]) if own else cell for own, cell in zip(found, cells, strict=True))
        columns.append([title, *("" if own == ABSENT else own for own in means)])
        if any(own and own[2] for own in found):
            columns.append(
                [f"{title} ±", *(_decimal(own[2]) if own and own[2] else "" for own in found)]
            )
        if any(own and own[3] for own in found):
            columns.append(
                [f"{title} significant", *("yes" if own and own[3] else "" for own in found)]
            )
    header, *rows = zip(*columns, strict=True)
    return csv_text([_inert(title) for title in header], rows)


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace("−", "-").replace(",", ""))


def table_writer(file: Path) -> Callable[[pa.Table], None]:
    """Checks the file's name now, so that a wrong one costs no work."""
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
    lines = ([_inert(value) for value in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([header, *lines])
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
