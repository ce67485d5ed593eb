"""The same VCC in eager PyTorch, fed by a DataLoader with workers and pinned memory."""

import os
import time
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.ablation.baseline_networks import Hop
from vqalab.models.layers import LastState, linear


class Examples(Dataset):
    """Gives each question's features, words, length and positive concepts."""

    def __init__(self, data: SimpleNamespace) -> None:
        rows = np.arange(len(data.image))
        self.words, self.lengths = data.words.padded(rows)
        self.positives = data.positives.padded(rows)[0]
        self.image, self.features = data.image, np.load(data.file, mmap_mode="r")

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        features = np.array(self.features[self.image[row]])
        return features, self.words[row], self.lengths[row], self.positives[row]


class EagerVcc(nn.Module):
    """GVQA's visual concept classifier, with a copy of the image for each question."""

    def __init__(self, design: dict[str, Any], vectors: Tensor, rate: float) -> None:
        super().__init__()
        size, embedding = design["hidden"], design["embedding"]
        self.words = nn.Sequential(
            nn.Embedding.from_pretrained(vectors),
            linear(design["width"], embedding, tanh=True),
            nn.Dropout(rate),
        )
        self.lstm = LastState(embedding, size)
        self.image = nn.Sequential(
            linear(design["channels"], size, tanh=True), nn.Tanh(), nn.Dropout(rate)
        )
        self.first, self.second = Hop(size, rate), Hop(size, rate)
        self.head = nn.Sequential(
            nn.Dropout(rate),
            linear(size, design["head"], tanh=True),
            nn.Tanh(),
            nn.Dropout(rate),
            linear(design["head"], design["concepts"]),
        )

    def forward(self, features: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        question, image = self.lstm.read(self.words(words), lengths), self.image(features)
        return self.head(self.second(image, self.first(image, question) + question))


def train(
    data: SimpleNamespace, design: Any, settings: Any, device: str
) -> tuple[list[float], float]:
    """Train the VCC, and return each epoch's seconds and the last loss."""
    workers = {"num_workers": min(8, os.cpu_count() or 1), "persistent_workers": True}
    loader = DataLoader(
        Examples(data), settings.batch_size, True, pin_memory=device == "cuda", **workers
    )
    network = EagerVcc(design, data.vectors, settings.dropout).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), settings.lr, weight_decay=0, fused=True)
    pool, seconds = torch.from_numpy(data.pool).to(device), []
    for _ in range(settings.epochs):
        started, total = time.perf_counter(), torch.zeros((), device=device)
        for batch in loader:
            features, words, lengths, positives = (
                tensor.to(device, non_blocking=True) for tensor in batch
            )
            targets = torch.zeros(len(words), len(pool), device=device).scatter_(1, positives, 1.0)
            counted = (pool[positives][:, :, None] == pool).any(1).float()
            with torch.autocast(device, torch.bfloat16):
                logits = network(features, words, lengths)
                loss = nn.functional.binary_cross_entropy_with_logits(
                    logits, targets, counted, reduction="sum"
                )
            (loss / len(words)).backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
        mean = total.item() / len(data.image)
        seconds.append(time.perf_counter() - started)
    return seconds, mean
