"""Writing tables as LaTeX that compiles, and fits on the page, whatever their labels are."""

import textwrap
from collections.abc import Iterator, Sequence

from vqalab.report.table import Table

_TEXT_WIDTH, _HEADING_WIDTH, _CAPTION_LENGTH = 32, 14, 480
# A float cannot break across pages, and LaTeX can hold back only so many of them.
_LINES_PER_FLOAT, _FLOATS_HELD = 32, 16
# These, and the Latin alphabets, are what pylatexenc writes without needing a further package.
_SYMBOLS = (
    "ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩαβγδεζηθικλμνξοπρςστυφχψωϵ–—‘’“”„†‡•…′←↑→↓↔⇐⇒⇔∆∈∑−∗∘√∞∩∪∼≈≠≤≥⊕⊗⊙⋅○"
)
_MARKS = dict.fromkeys("✓✔✅", r"\checkmark{}") | dict.fromkeys("✗✘✕❌", r"\ensuremath{\times}")
_FALLBACKS = {
    r"\resizebox": r"\providecommand{\resizebox}[3]{#3}",
    r"\checkmark": r"\providecommand{\checkmark}{\ensuremath{\surd}}",
    r"\charorcode": (
        "% pdfLaTeX prints the code of a character that it lacks. XeLaTeX and LuaLaTeX print the\n"
        "% character, if the document's font has it.\n"
        r"\providecommand{\charorcode}[2]{\ifdefined\Umathchar#1\else"
        r"\ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\hskip0pt plus 1em\relax\fi\fi}"
    ),
}


def to_latex(tables: Sequence[Table], notes: Sequence[str] = ()) -> str:
    """Return the tables as floats, with the first notes in a caption and the rest in comments."""
    captioned = _notes_for_caption(notes)
    floats = []
    for index, table in enumerate(tables):
        for part, rows in enumerate(_split_rows(table)):
            caption = f"{table.title}{' (continued)' if part else ''}."
            if index == part == 0:
                caption = " ".join([caption, *captioned])
            floats.append(_float(table, rows, caption))
    for index in range(_FLOATS_HELD, len(floats), _FLOATS_HELD):
        floats[index] = f"\\clearpage\n{floats[index]}"
    body = "\n".join(floats)
    lines = [r"% Needs \usepackage{booktabs,graphicx} and \usepackage[T1]{fontenc}."]
    lines += [definition for macro, definition in _FALLBACKS.items() if macro in body]
    lines += [f"% {' '.join(note.split())}" for note in notes if note not in captioned]
    return "\n".join([*lines, body])


def _notes_for_caption(notes: Sequence[str]) -> list[str]:
    """Return the first notes, which say what ± and Δ mean, and those that explain a row's †."""
    kept, length = [], 0
    for note in notes:
        length += len(note)
        if length <= _CAPTION_LENGTH or note.startswith("†"):
            kept.append(note)
    return kept


def _split_rows(table: Table) -> Iterator[list[list[str]]]:
    """Yield the table's rows in runs that each fit on a page."""
    rows: list[list[str]] = []
    height = 0
    for row in table.rows:
        lines = max(len(textwrap.wrap(cell, _TEXT_WIDTH)) for cell in row)
        if rows and height + lines > _LINES_PER_FLOAT:
            yield rows
            rows, height = [], 0
        rows.append(row)
        height += lines
    yield rows


def _float(table: Table, rows: Sequence[Sequence[str]], caption: str) -> str:
    sides = ("l" * table.text_columns).ljust(len(table.header), "r")
    headings = (
        _cell(title, _TEXT_WIDTH if side == "l" else _HEADING_WIDTH, side, "b")
        for title, side in zip(table.header, sides, strict=True)
    )
    cells = (
        (_cell(text, _TEXT_WIDTH, side, "t") for text, side in zip(row, sides, strict=True))
        for row in rows
    )
    header, *body = (f"    {' & '.join(row)} \\\\" for row in (headings, *cells))
    lines = [
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{_breakable(caption)}}}",
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{{sides}}}",
        r"    \toprule",
        header,
        r"    \midrule",
        *body,
        r"    \bottomrule",
        r"  \end{tabular}}",
        r"\end{table}",
        "",
    ]
    return "\n".join(lines)


def _cell(text: str, width: int, side: str, anchor: str) -> str:
    """Return a cell, broken into lines if it has more than `width` characters."""
    # After a line break, LaTeX would take a leading [ or * for an argument.
    lines = [
        f"{{}}{_escape(line)}" if line.startswith(("[", "*")) else _escape(line)
        for line in textwrap.wrap(text, width)
    ]
    joined = r" \\ ".join(lines)
    if len(lines) < 2:
        return joined
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}"


def _breakable(text: str) -> str:
    """Escape running text, and let a line break within any word that might overrun it."""
    words = (textwrap.wrap(word, _TEXT_WIDTH, break_on_hyphens=False) for word in text.split())
    return " ".join(r"\hfil\penalty0\hfilneg{}".join(map(_escape, pieces)) for pieces in words)


def _escape(text: str) -> str:
    return "".join(map(_escape_character, " ".join(text.split())))


def _escape_character(character: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    if not character.isprintable():
        return ""
    if character in _SYMBOLS or (character <= "ž" and character != "ŉ"):
        return unicode_to_latex(character, unknown_char_warning=False)
    # The braces keep a code's [ from becoming an argument.
    return _MARKS.get(character, rf"{{\charorcode{{{character}}}{{{ord(character):04X}}}}}")
