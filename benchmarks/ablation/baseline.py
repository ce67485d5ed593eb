"""The grid as a competent user would write it: Tune on reused actors, one trial per cell.

It has the same layers, initialisation, precision, optimiser, schedule and choice of epoch as
vqalab. Features sit in memory, and the heads train on saved outputs of the frozen parts.
"""

import copy
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray import tune
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.ablation import baseline_networks as networks
from vqalab.devices.precision import autocast

Data = dict[str, Tensor]
PerRow = Callable[[Data, Tensor], Tensor]
PARTS = ("train", "val", "test")


def run_grid(cells: list[dict[str, Any]], folder: Path) -> list[tuple[str, float]]:
    """Train every cell, and return each one's variant and test accuracy."""
    results = tune.Tuner(
        tune.with_resources(_trial, {"cpu": 1}),
        param_space={"cell": tune.grid_search(cells), "folder": str(folder)},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(folder / "tune"), verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return [(result.config["cell"]["variant"], result.metrics["accuracy"]) for result in results]


def _trial(config: dict[str, Any]) -> None:
    cell, folder = config["cell"], Path(config["folder"])
    torch.manual_seed(cell["seed"])
    precision = next(iter(cell["train"].values()))["precision"]
    parts = [dict(_load(folder / f"{name}.npz", precision)) for name in PARTS]
    if cell["model"]["family"] == "san":
        predicted = _san(cell, parts)
    else:
        predicted = _gvqa(cell, parts, _load(folder / f"clusters-{cell['seed']}.npz", precision))
    tune.report({"accuracy": 100 * (predicted == parts[2]["answer"]).float().mean().item()})


@cache
def _load(file: Path, precision: str) -> Data:
    data = {name: torch.from_numpy(array) for name, array in np.load(file).items()}
    if "features" in data:
        data["features"] = data["features"].to(getattr(torch, precision))
    return data


def _san(cell: dict[str, Any], parts: list[Data]) -> Tensor:
    """Train SAN, and return its answers to the test questions."""
    settings = cell["train"]["san"]
    network = networks.PlainSan(cell["model"], parts[0], settings["dropout"])
    _classify(network, settings, parts, lambda data: data["answer"])
    return _outputs(network, settings, parts[2]).argmax(1)


def _gvqa(cell: dict[str, Any], parts: list[Data], clusters: Data) -> Tensor:
    """Train GVQA, and return its answers to the test questions."""
    model, train, test = cell["model"], cell["train"], parts[2]
    sizes, rate = model["sizes"], train["vcc"]["dropout"]

    yes_no = networks.PlainClassifier(parts[0], sizes["embedding"], sizes["classifier"], 2, rate)
    _classify(yes_no, train["classifier"], parts, lambda data: _is_binary(data).long())
    if model["cluster_predictor"] == "acp":
        count = int(clusters["of-answer"].max()) + 1
        acp = networks.PlainClassifier(parts[0], sizes["embedding"], sizes["acp"], count, rate)
        cluster_of = torch.cat([torch.tensor([-1, -1]), clusters["of-answer"], torch.tensor([-1])])
        _classify(acp, train["acp"], parts, lambda data: cluster_of[data["answer"]])
        for data in parts:
            data["wanted"] = _outputs(acp, train["acp"], data).softmax(1)[:, clusters["of-concept"]]

    vcc = networks.PlainVcc(model, parts[0], rate)
    ap = networks.PlainAp(model, parts[0], len(clusters["of-answer"]), rate)
    vv = networks.PlainVv(model, parts[0], rate)
    whole = networks.PlainGvqa(vcc, ap, vv)
    for data in parts[:2]:
        data["is_binary"] = _is_binary(data)
    if model["vcc_loss"]:
        _train_vcc(vcc, train["vcc"], parts, clusters["pool-of-concept"])
        for data in parts[:2]:
            data["concepts"] = _outputs(vcc, train["vcc"], data).sigmoid()
        _classify(ap, train["ap"], parts, lambda data: data["answer"] - 2)
        _classify(vv, train["vv"], parts, lambda data: data["answer"].where(data["is_binary"], -1))
    else:
        _classify(whole, train["vcc"], parts, lambda data: data["answer"])
    test["is_binary"] = _outputs(yes_no, train["classifier"], test).argmax(1).bool()
    return _outputs(whole, train["vcc"], test).argmax(1)


def _is_binary(data: Data) -> Tensor:
    return (data["answer"] == 0) | (data["answer"] == 1)


def _classify(
    network: nn.Module, settings: Any, parts: list[Data], target: Callable[[Data], Tensor]
) -> None:
    """Train `network` to predict `target`, leaving out the rows where that is negative."""
    train, val = (data | {"target": target(data)} for data in parts[:2])
    _fit(
        network,
        settings,
        [(data, (data["target"] >= 0).nonzero()[:, 0]) for data in (train, val)],
        lambda data, rows: functional.cross_entropy(network(data, rows), data["target"][rows]),
        lambda data, rows: network(data, rows).argmax(1) == data["target"][rows],
    )


def _train_vcc(vcc: nn.Module, settings: Any, parts: list[Data], pools: Tensor) -> None:
    same_pool = (pools[:, None] == pools).float()
    for data in parts[:2]:
        data["counted"] = (data["labels"] @ same_pool + data["denied"]).clamp(max=1)
    prior = (parts[0]["labels"].sum(0) + 0.5) / (parts[0]["counted"].sum(0) + 1)
    vcc.head[-1].bias.data.copy_(prior.logit())

    def loss(data: Data, rows: Tensor) -> Tensor:
        total = functional.binary_cross_entropy_with_logits(
            vcc(data, rows), data["labels"][rows], data["counted"][rows], reduction="sum"
        )
        return total / len(rows)

    def score(data: Data, rows: Tensor) -> Tensor:
        found, labels = vcc(data, rows).sigmoid() * data["counted"][rows], data["labels"][rows]
        return 2 * (found * labels).sum(1) / (found.sum(1) + labels.sum(1))

    rows = (parts[0]["counted"].any(1), parts[1]["labels"].any(1))
    labelled = [(data, mask.nonzero()[:, 0]) for data, mask in zip(parts, rows, strict=False)]
    _fit(vcc, settings, labelled, loss, score)


def _fit(
    network: nn.Module, settings: Any, parts: list[tuple[Data, Tensor]], loss: PerRow, score: PerRow
) -> None:
    """Train `network` on the given rows of train and validation, and keep its best epoch."""
    (train, train_rows), (val, val_rows) = parts
    size = settings["batch_size"]
    steps = settings["epochs"] * math.ceil(len(train_rows) / size)
    warmup = int(settings["warmup"] * steps)

    def factor(step: int) -> float:
        if step < warmup:
            return (step + 1) / warmup
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    optimizer = torch.optim.Adam(network.parameters(), settings["lr"], fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    best, best_weights = -1.0, {}
    for _ in range(settings["epochs"]):
        network.train()
        for rows in train_rows[torch.randperm(len(train_rows))].split(size):
            with autocast("cpu", settings["precision"]):
                value = loss(train, rows)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            schedule.step()
        network.eval()
        with torch.no_grad(), autocast("cpu", settings["precision"]):
            mean = torch.cat([score(val, rows) for rows in val_rows.split(size)]).float().mean()
        if mean >= best:
            best, best_weights = mean.item(), copy.deepcopy(network.state_dict())
    network.load_state_dict(best_weights)


def _outputs(network: nn.Module, settings: Any, data: Data) -> Tensor:
    """Return the logits of every row of `data`."""
    network.eval()
    with torch.no_grad(), autocast("cpu", settings["precision"]):
        batches = torch.arange(len(data["answer"])).split(256)
        return torch.cat([network(data, rows).float() for rows in batches])
