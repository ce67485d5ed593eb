"""The same cells as one function each, on Ray Tune with reused actors."""

from pathlib import Path

from ray import tune


def run_grid(grid: dict[str, list[int]], split: Path, storage: Path) -> list[float]:
    """Run every cell of the grid, and return the test accuracies."""

    def cell(config: dict[str, int]) -> None:
        import random

        import pyarrow.parquet as pq

        def answers(part: str) -> list[str]:
            return pq.ParquetFile(split / f"{part}.parquet").read(["answer"])[0].to_pylist()

        guess = random.Random(f"{config['number']} {config['seed']}").choice(answers("train"))

        def accuracy(part: str) -> float:
            given = answers(part)
            return 100 * given.count(guess) / len(given)

        tune.report({"val": accuracy("val"), "test": accuracy("test")})

    space = {"number": grid["grid.model.number"], "seed": grid["seeds"]}
    results = tune.Tuner(
        cell,
        param_space={name: tune.grid_search(values) for name, values in space.items()},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(storage), verbose=0),
    ).fit()
    return [result.metrics["test"] for result in results]
