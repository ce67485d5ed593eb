"""The baseline's SAN and GVQA in plain PyTorch. Each takes a part's arrays and some rows."""

from typing import Any

import torch
from torch import Tensor, nn

from vqalab.models.layers import LastState, linear

Data = dict[str, Tensor]


def _dense(inputs: int, outputs: int, rate: float) -> nn.Sequential:
    return nn.Sequential(linear(inputs, outputs, tanh=True), nn.Tanh(), nn.Dropout(rate))


def _words(data: Data, rows: Tensor, form: str) -> tuple[Tensor, Tensor]:
    lengths = data[f"{form}_length"][rows]
    return data[form][rows, : max(int(lengths.max()), 1)], lengths


class Encoder(nn.Module):
    """An LSTM over a projection of the pretrained word vectors."""

    def __init__(
        self, data: Data, embedding: int, hidden: int, rate: float, *, tanh: bool = True
    ) -> None:
        super().__init__()
        project = linear(data["vectors"].shape[1], embedding, tanh=True)
        self.embed = nn.Sequential(project, nn.Dropout(rate), nn.Tanh() if tanh else nn.Identity())
        self.lstm = LastState(embedding, hidden)

    def forward(self, data: Data, rows: Tensor, form: str = "full") -> Tensor:
        words, lengths = _words(data, rows, form)
        return self.lstm.read(self.embed(data["vectors"][words]), lengths)


class PlainClassifier(nn.Module):
    """The yes/no classifier, or the answer cluster predictor."""

    def __init__(self, data: Data, embedding: int, hidden: int, classes: int, rate: float) -> None:
        super().__init__()
        self.encode = Encoder(data, embedding, hidden, rate)
        self.head = nn.Sequential(nn.Dropout(rate), linear(hidden, classes))

    def forward(self, data: Data, rows: Tensor) -> Tensor:
        return self.head(self.encode(data, rows))


class Hop(nn.Module):
    """One hop of attention, with a copy of the image for each question."""

    def __init__(self, size: int, rate: float) -> None:
        super().__init__()
        self.image = linear(size, size, tanh=True, bias=False)
        self.query = linear(size, size, tanh=True)
        self.score = nn.Sequential(nn.Tanh(), nn.Dropout(rate), linear(size, 1, bias=False))

    def forward(self, image: Tensor, query: Tensor) -> Tensor:
        weights = self.score(self.image(image) + self.query(query)[:, None]).softmax(1)
        return (weights.transpose(1, 2) @ image).squeeze(1)


class Attention(nn.Module):
    """Two hops of attention, which give the attended image and the second query."""

    def __init__(self, data: Data, size: int, rate: float) -> None:
        super().__init__()
        self.embed = _dense(data["features"].shape[2], size, rate)
        self.first, self.second = Hop(size, rate), Hop(size, rate)

    def forward(self, data: Data, rows: Tensor, question: Tensor) -> tuple[Tensor, Tensor]:
        image = self.embed(data["features"].index_select(0, data["image"][rows]))
        query = self.first(image, question) + question
        return self.second(image, query), query


class PlainSan(nn.Module):
    """The stacked attention network."""

    def __init__(self, model: Any, data: Data, rate: float) -> None:
        super().__init__()
        embedding, hidden = model["sizes"]["embedding"], model["sizes"]["hidden"]
        self.form = model["question"]
        table = nn.Embedding(len(data["vectors"]), embedding, padding_idx=0)
        self.embed = nn.Sequential(table, nn.Dropout(rate), nn.Tanh())
        self.lstm = LastState(embedding, hidden)
        self.attend = Attention(data, hidden, rate)
        self.head = nn.Sequential(nn.Dropout(rate), linear(hidden, int(data["answer"].max()) + 1))

    def forward(self, data: Data, rows: Tensor) -> Tensor:
        words, lengths = _words(data, rows, self.form)
        question = self.lstm.read(self.embed(data["in_train"][words]), lengths)
        attended, query = self.attend(data, rows, question)
        return self.head(attended + query)


class PlainVcc(nn.Module):
    """GVQA's visual concept classifier."""

    def __init__(self, model: Any, data: Data, rate: float) -> None:
        super().__init__()
        sizes, self.form = model["sizes"], model["question"]
        self.encode = Encoder(data, sizes["embedding"], sizes["vcc"], rate, tanh=False)
        self.attend = Attention(data, sizes["vcc"], rate)
        self.head = nn.Sequential(
            nn.Dropout(rate),
            _dense(sizes["vcc"], sizes["vcc_head"], rate),
            linear(sizes["vcc_head"], data["labels"].shape[1]),
        )

    def forward(self, data: Data, rows: Tensor) -> Tensor:
        return self.head(self.attend(data, rows, self.encode(data, rows, self.form))[0])


class PlainAp(nn.Module):
    """GVQA's answer predictor."""

    def __init__(self, model: Any, data: Data, answers: int, rate: float) -> None:
        super().__init__()
        sizes, concepts = model["sizes"], data["labels"].shape[1]
        self.lstm = None
        if model["cluster_predictor"] == "lstm":
            self.lstm = PlainClassifier(data, sizes["embedding"], sizes["acp"], concepts, rate)
        self.head = nn.Sequential(
            nn.Tanh(),
            nn.Dropout(rate),
            _dense(concepts, sizes["ap"], rate),
            _dense(sizes["ap"], sizes["ap"], rate),
            linear(sizes["ap"], answers),
        )

    def forward(self, data: Data, rows: Tensor, concepts: Tensor | None = None) -> Tensor:
        wanted = data["wanted"][rows] if self.lstm is None else self.lstm(data, rows).tanh()
        return self.head((data["concepts"][rows] if concepts is None else concepts) * wanted)


class PlainVv(nn.Module):
    """GVQA's visual verifier."""

    def __init__(self, model: Any, data: Data, rate: float) -> None:
        super().__init__()
        sizes, concepts = model["sizes"], data["labels"].shape[1]
        self.lstm, width = None, data["asked"].shape[1]
        if model["concept_extractor"] == "lstm":
            self.lstm, width = Encoder(data, sizes["embedding"], sizes["acp"], rate), sizes["acp"]
        self.embed = nn.Sequential(
            _dense(width, sizes["ce"], rate), _dense(sizes["ce"], concepts, rate)
        )
        self.head = nn.Sequential(
            nn.Tanh(), nn.Dropout(rate), _dense(concepts, sizes["vv"], rate), linear(sizes["vv"], 2)
        )

    def forward(self, data: Data, rows: Tensor, concepts: Tensor | None = None) -> Tensor:
        asked = self.embed(data["asked"][rows] if self.lstm is None else self.lstm(data, rows))
        return self.head((data["concepts"][rows] if concepts is None else concepts) * asked)


class PlainGvqa(nn.Module):
    """The visual concept classifier with both heads."""

    def __init__(self, vcc: PlainVcc, ap: PlainAp, vv: PlainVv) -> None:
        super().__init__()
        self.vcc, self.ap, self.vv = vcc, ap, vv

    def forward(self, data: Data, rows: Tensor) -> Tensor:
        concepts, is_binary = self.vcc(data, rows).float().sigmoid(), data["is_binary"][rows, None]
        binary = self.vv(data, rows, concepts).masked_fill(~is_binary, -torch.inf)
        other = self.ap(data, rows, concepts).masked_fill(is_binary, -torch.inf)
        return torch.cat([binary, other], 1)
