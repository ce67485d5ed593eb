"""Serves the ensemble as a competent user would: one batching deployment per model, composed.

It runs vqalab's own networks, so the two sides differ only in how they are served.
"""

import asyncio
import base64
import io
import json
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from ray import serve
from starlette.requests import Request

from vqalab.bundles.format import Bundle
from vqalab.devices.precision import autocast
from vqalab.models.classifier.stages import load as load_san
from vqalab.models.gvqa.predictor import load as load_gvqa
from vqalab.models.predictor import Query, SharedModels

_OPTIONS = {"max_ongoing_requests": 64, "logging_config": {"enable_access_log": False}}


@serve.deployment(**_OPTIONS)
class MemberDeployment:
    """One member of the ensemble, with its own copy of the backbone."""

    def __init__(self, bundle: str, number: int, threads: int, device: str) -> None:
        torch.set_num_threads(threads)
        arguments = Bundle.open(bundle).members[number]["arguments"]
        self.head = (load_gvqa, load_san)[number](SharedModels(device), **arguments)
        features, self.device = arguments["features"], device
        self.size, self.precision = features["size"], features["precision"]
        self.backbone = timm.create_model(
            f"local-dir:{features['model'].name}", True, features_only=True, out_indices=(-1,)
        )
        self.backbone.eval().to(device, memory_format=torch.channels_last)
        config = self.backbone.pretrained_cfg
        self.mean, self.deviation = (torch.tensor(config[n]).to(device) for n in ("mean", "std"))

    @serve.batch(max_batch_size=32, batch_wait_timeout_s=0.002)
    async def __call__(self, requests: list[tuple[bytes, str]]) -> list[dict[str, float]]:
        return await asyncio.to_thread(self.predict, requests)

    @torch.inference_mode()
    def predict(self, requests: list[tuple[bytes, str]]) -> list[dict[str, float]]:
        """Return the log-probability of every answer, for each pair of image and question."""
        images = (Image.open(io.BytesIO(content)).convert("RGB") for content, _ in requests)
        pixels = np.stack([image.resize((self.size, self.size)) for image in images])
        pixels = (torch.from_numpy(pixels).to(self.device) / 255 - self.mean) / self.deviation
        with autocast(self.device, self.precision):
            (grids,) = self.backbone(pixels.permute(0, 3, 1, 2))
        regions = grids.flatten(2).mT.float()  # [batch, regions, channels]
        regions = torch.nn.functional.rms_norm(regions, regions.shape[1:]).half().cpu().numpy()
        queries = [
            Query(str(n), question, (), None, False, {self.head.encoders[0]: regions[n]})
            for n, (_, question) in enumerate(requests)
        ]
        distribution = self.head.predict(queries)[1]
        return [
            dict(zip(distribution.answers, row, strict=True))
            for row in distribution.log_probabilities.tolist()
        ]


@serve.deployment(ray_actor_options={"num_cpus": 0}, **_OPTIONS)
class EnsembleDeployment:
    """The endpoint, which asks both members and multiplies their probabilities."""

    def __init__(self, *members: Any) -> None:
        self.members = members

    async def __call__(self, request: Request) -> dict[str, str]:
        body = json.loads(await request.body())
        image_and_question = (base64.b64decode(body["image"]), body["question"])
        calls = (member.remote(image_and_question) for member in self.members)
        first, second = await asyncio.gather(*calls)
        return {"answer": max(first, key=lambda answer: first[answer] + second[answer])}


def build_baseline(bundle: str, cpus: int, has_gpu: bool) -> Any:
    """Return the Serve application, in which each member gets half of the machine."""
    threads, device = max(cpus // 2, 1), "cuda" if has_gpu else "cpu"
    resources = {"num_cpus": threads, "num_gpus": 0.5 if has_gpu else 0}
    members = []
    for number, name in enumerate(("gvqa", "san")):
        deployment = MemberDeployment.options(name=name, ray_actor_options=resources)
        members.append(deployment.bind(bundle, number, threads, device))
    return EnsembleDeployment.bind(*members)
