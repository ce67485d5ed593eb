"""What all plots share."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

WIDTH = 7.5
# Okabe and Ito's colours, which stay apart for most colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a label's $ is text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "vqalab",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}
_LONGEST_LABEL = 40


@dataclass(eq=False)
class Plot:
    name: str
    caption: str
    pdf: bytes = b""
    source: str = ""
    """Its SVG, as a data URI."""

    @contextmanager
    def drawn(self, height: float) -> Iterator[Any]:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((WIDTH, height), layout="constrained")
            yield figure
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            figure.set_layout_engine("none")  # it is laid out, which takes half of the time
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        self.pdf = pdf.getvalue()
        self.source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def panels(figure: Figure, count: int, columns: int = 3, **options: Any) -> list[Any]:
    columns = min(columns, count)
    axes = list(figure.subplots(rows_for(count, columns), columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.set_visible(False)
    return axes[:count]


def rows_for(count: int, columns: int = 3) -> int:
    return math.ceil(count / columns)


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def line_style(number: int) -> dict[str, Any]:
    return {
        "color": colour_of(number),
        "linestyle": "--" if number >= len(COLOURS) else "-",
    }


def short(labels: Iterable[str]) -> list[str]:
    return ["\n".join(textwrap.wrap(label, _LONGEST_LABEL, max_lines=2)) for label in labels]
