"""The same cells as one function each, on Ray Tune with its default settings."""

from pathlib import Path

from ray import tune


def run_grid(grid: dict[str, list[int]], split: Path, storage: Path) -> list[float]:
    def cell(config: dict[str, int]) -> None:
        import random

        import pyarrow.parquet as pq

        def answers(part: str) -> list[str]:
            return pq.ParquetFile(split / f"{part}.parquet").read(["answer"])[0].to_pylist()

        guess = random.Random(f"{config['number']} {config['seed']}").choice(answers("train"))
        given = {part: answers(part) for part in ("val", "test")}
        tune.report({part: 100 * own.count(guess) / len(own) for part, own in given.items()})

    space = {"number": grid["grid.model.number"], "seed": grid["seeds"]}
    results = tune.Tuner(
        cell,
        param_space={name: tune.grid_search(values) for name, values in space.items()},
        run_config=tune.RunConfig(storage_path=str(storage)),
    ).fit()
    return [result.metrics["test"] for result in results]
