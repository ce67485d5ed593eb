"""Reading OFA's public checkpoints, strictly."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.errors import InputError, named
from vqalab.models.umae.backbones.ofa_config import OfaConfig
from vqalab.models.umae.backbones.ofa_network import image_buckets, token_buckets
from vqalab.store.pretrained import OFA_WEIGHTS, read_tensors

# Bookkeeping, tables that we derive, and the decoder's parts for generating images.
_UNUSED = re.compile(r"(^|\.)version$|num_batches_tracked$|_rp_bucket$|^decoder\..*(image|code_)")
_TIED = (
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.output_projection.weight",
)


def load_checkpoint(network: nn.Module, folder: Path, config: OfaConfig) -> None:
    """Every weight of `network` must be there in its shape, and nothing that it would ignore."""
    stored = {name.removeprefix("model."): value for name, value in _tensors(folder).items()}
    if any("encoder_attn" in name for name in stored):
        raise InputError(f"{folder}: this is OFA's fairseq layout; use its Hugging Face checkpoint")
    _check_buckets(stored, config, folder)
    weights = {name: value.float() for name, value in stored.items() if not _UNUSED.search(name)}
    if copies := [weights.pop(name) for name in _TIED if name in weights]:
        if not all(torch.equal(copy, copies[0]) for copy in copies):
            raise InputError(f"{folder}: its token embeddings and output layer are not tied")
        weights |= {_TIED[0]: copies[0], _TIED[2]: copies[0]}
    wanted = {name: own for name, own in network.state_dict().items() if not _UNUSED.search(name)}
    misshapen = [n for n in wanted if n in weights and weights[n].shape != wanted[n].shape]
    faults = {
        "lacks": sorted(wanted.keys() - weights.keys()),
        "has the unknown": sorted(weights.keys() - wanted.keys()),
        "disagrees with config.json on the shape of": misshapen,
    }
    InputError.raise_for(
        [f"{folder}: the checkpoint {fault} {named(own)}" for fault, own in faults.items() if own]
    )
    network.load_state_dict(weights, strict=False)


def _tensors(folder: Path) -> dict[str, Tensor]:
    if (folder / "model.safetensors").exists():
        return load_file(folder / "model.safetensors")
    return read_tensors(folder / OFA_WEIGHTS)


def _check_buckets(stored: dict[str, Tensor], config: OfaConfig, folder: Path) -> None:
    """The authors' code looks its buckets up in these tables, where we compute them."""
    longest, grid = config.max_position_embeddings, config.image_bucket_size
    numbers, cells = torch.arange(longest), torch.arange(grid**2)
    for_tokens = token_buckets(numbers[:, None] - numbers, config.token_bucket_size, longest)
    for name, skipped, ours in (
        ("encoder.token_rp_bucket", 0, for_tokens),
        ("decoder.token_rp_bucket", 0, for_tokens),
        ("encoder.image_rp_bucket", 1, image_buckets(cells // grid, cells % grid, grid)),
    ):
        if name in stored and not torch.equal(stored[name][skipped:, skipped:].long(), ours):
            raise InputError(f"{folder}: {name} is not the table that OFA's formula gives")
