"""Loading OFA's public checkpoints, and refusing any that do not fit our implementation."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.errors import InputError, named
from vqalab.models.umae.backbones.ofa_config import OfaConfig
from vqalab.models.umae.backbones.ofa_network import image_buckets, token_buckets
from vqalab.store.pretrained import OFA_WEIGHTS, read_tensors

# These hold bookkeeping, tables that we compute, and the decoder's weights for generating images.
_UNUSED = re.compile(r"(^|\.)version$|num_batches_tracked$|_rp_bucket$|^decoder\..*(image|code_)")
_TIED = (
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.output_projection.weight",
)


def load_checkpoint(network: nn.Module, folder: Path, config: OfaConfig) -> None:
    """Load the weights in `folder`. A missing, unknown or misshapen weight is an error."""
    file = folder / "model.safetensors"
    stored = load_file(file) if file.exists() else read_tensors(folder / OFA_WEIGHTS)
    stored = {name.removeprefix("model."): value for name, value in stored.items()}
    if any("encoder_attn" in name for name in stored):
        raise InputError(f"{folder}: this is OFA's fairseq layout; use its Hugging Face checkpoint")
    _check_buckets(stored, config, folder)
    weights = {name: value.float() for name, value in stored.items() if not _UNUSED.search(name)}
    if copies := [weights.pop(name) for name in _TIED if name in weights]:
        if not all(torch.equal(copy, copies[0]) for copy in copies):
            raise InputError(f"{folder}: its token embeddings and output layer are not tied")
        weights |= {_TIED[0]: copies[0], _TIED[2]: copies[0]}
    shapes = {name: w.shape for name, w in network.state_dict().items() if not _UNUSED.search(name)}
    misshapen = [name for name in shapes if name in weights and weights[name].shape != shapes[name]]
    faults = {
        "lacks": sorted(shapes.keys() - weights.keys()),
        "has the unknown": sorted(weights.keys() - shapes.keys()),
        "disagrees with config.json on the shape of": misshapen,
    }
    InputError.raise_for(
        [f"{folder}: the checkpoint {what} {named(keys)}" for what, keys in faults.items() if keys]
    )
    network.load_state_dict(weights, strict=False)


def _check_buckets(stored: dict[str, Tensor], config: OfaConfig, folder: Path) -> None:
    """Check that the buckets that we compute are those that the authors' code looks up."""
    max_length, grid = config.max_position_embeddings, config.image_bucket_size
    positions, patches = torch.arange(max_length), torch.arange(grid**2)
    for_tokens = token_buckets(positions[:, None] - positions, config.token_bucket_size, max_length)
    for name, skipped, ours in (
        ("encoder.token_rp_bucket", 0, for_tokens),
        ("decoder.token_rp_bucket", 0, for_tokens),
        ("encoder.image_rp_bucket", 1, image_buckets(patches // grid, patches % grid, grid)),
    ):
        if name in stored and not torch.equal(stored[name][skipped:, skipped:].long(), ours):
            raise InputError(f"{folder}: {name} is not the table that OFA's formula gives")
