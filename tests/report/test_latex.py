import re
import shutil
import subprocess

import pytest

from tests.conftest import unavailable
from vqalab.report.latex import _MARKS, _SYMBOLS, to_latex
from vqalab.report.table import Table

LABELS = [
    "[b] CE→LSTM_1 & 50% #1 {x} ~^\\ $ </script>",
    "* ✓ ✗ 先验 Привет 🙂 ≲ ŉ\x07",
    "A network with a very long label, which goes on and on until it has 84 characters: 1",
    "unbroken_" * 12,
    "x" * 31 + " [a line may start with a bracket]",
]


def compile_latex(text, folder, packages):
    if not shutil.which("pdflatex"):
        unavailable("pdflatex is not installed")
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\usepackage[T1]{{fontenc}}"
    (folder / "paper.tex").write_text(f"{preamble}\\begin{{document}}\n{text}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
    compiled = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    return compiled.stdout


def test_long_and_wide_tables_with_any_labels_compile_and_fit(tmp_path):
    rows = [[label, *["−12.34 ± 5.67*"] * len(LABELS)] for label in LABELS * 4]
    narrow = Table("Many rows", ["Type", "Score"], [[f"type {n}", "1.00"] for n in range(100)])
    notes = ["± is an interval.", *(f"{label} is noted." for label in LABELS * 9), "† It saw test."]
    text = to_latex([narrow, Table(LABELS[1], ["Variant", *LABELS], rows), *[narrow] * 14], notes)
    log = compile_latex(text, tmp_path, "booktabs,graphicx")
    assert not re.search(r"Overfull \\hbox \(\d\d|Float too large", log), log
    assert text.count("12.34") == 20 * len(LABELS) and text.count("type 99") == 15
    caption = re.search(r"\\caption.*", text)[0]
    assert "is an interval" in caption and "It saw test" in caption


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx,amssymb"])
def test_every_character_with_a_macro_needs_no_further_package(tmp_path, packages):
    characters = [*map(chr, range(0x180)), *_SYMBOLS, *_MARKS]
    table = Table("Signs", ["Sign"], [["".join(characters[n::20])] for n in range(20)])
    compile_latex(to_latex([table]), tmp_path, packages)
