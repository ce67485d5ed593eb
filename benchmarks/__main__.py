"""Runs one benchmark: `python -m benchmarks NAME [--size small|large] [--json]`."""

import argparse
import importlib
import json
import sys
from contextlib import redirect_stdout

NAMES = (
    "ablation",
    "cells",
    "commands",
    "data",
    "decoding",
    "endpoints",
    "finetune",
    "gpu",
    "memory",
    "scoring",
    "serving",
    "soak",
    "utilisation",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--size", choices=("small", "large"), default="small")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    with redirect_stdout(sys.stderr):
        figures = importlib.import_module(f"benchmarks.{options.name}").measure(options.size)
    print(json.dumps(figures, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
