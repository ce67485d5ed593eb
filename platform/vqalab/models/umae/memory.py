"""An estimate of the GPU memory that a row takes, from the shapes of its backbone's layers."""

import math
from dataclasses import dataclass

from vqalab.decoding.settings import ANSWER
from vqalab.models.family import GpuMemory
from vqalab.models.umae.design import Design
from vqalab.settings import Settings
from vqalab.store.work_item import ExecutionOptions
from vqalab.training.settings import TrainSettings

HYPOTHESES_PER_PROMPT = 16
"""Encoding a prompt, with its image, takes about as much memory as following this many outputs."""
_FLOAT = 4
_FOUR_BITS = 0.5 + _FLOAT / 64  # A block of 64 weights shares a scale.
_QUESTION_TOKENS, _ANSWER_TOKENS, _EXPLANATION_TOKENS = 24, 6, 40
_CHARACTERS_PER_TOKEN = _TOKENS_PER_OBJECT = 4
# CUDA's context takes about a gigabyte, and the allocator cannot use all that it holds.
_CONTEXT_BYTES, _SLACK = 10**9, 1.1


class Stack(Settings):
    """How many values a stack of blocks keeps for each token, in all of its blocks together."""

    blocks: int
    values: float
    """Training keeps these in the precision in which it computes."""
    norm_values: float
    """Training keeps these in float32."""
    input_values: float
    """With gradient checkpointing, only these inputs of the blocks are kept."""
    cross_values: float
    """These keys and values are kept for each token that the blocks attend across to."""
    cached_values: float
    """Decoding keeps these keys and values."""


class BackboneSizes(Settings):
    """A backbone's numbers of weights, and the lengths of the sequences for one image."""

    weights: int
    vision_weights: int
    vision_matrices: int
    block_matrices: int
    """The linear layers of the text blocks have these, which LoRA adapts."""
    other_matrices: int
    tied_weights: int
    """The output layer shares these with the embeddings."""
    largest_matrix: int
    block_channels: int
    """This is the sum of the inputs and outputs of the layers that LoRA adapts."""
    vocabulary: int
    patches: int
    regions: int
    frame: int
    """A prompt has this many tokens besides its words, the image's included."""
    feature_values: int
    vision: Stack
    encoder: Stack
    decoder: Stack


@dataclass(frozen=True)
class MemoryModel:
    """The bytes that a network's tensors take on one GPU, for texts of these lengths."""

    sizes: BackboneSizes
    design: Design
    precision: str
    prompt_tokens: int
    output_tokens: int

    @classmethod
    def typical(cls, sizes: BackboneSizes, design: Design, precision: str) -> "MemoryModel":
        """Assume the longest texts that a batch of an ordinary dataset has."""
        written = max(len(text + design.shots.get(k, "")) for k, text in design.prompts.items())
        prompt = _QUESTION_TOKENS + written // _CHARACTERS_PER_TOKEN
        prompt += _TOKENS_PER_OBJECT * design.most_objects
        explains = bool(design.prompts.keys() - {ANSWER, "letter"})
        output = _EXPLANATION_TOKENS if explains else _ANSWER_TOKENS
        return cls(sizes, design, precision, min(prompt, design.max_prompt_tokens), output)

    @property
    def _value(self) -> int:
        return _FLOAT if self.precision == "float32" else 2

    @property
    def _adapters(self) -> int:
        return self.design.lora.rank * self.sizes.block_channels if self.design.lora else 0

    def frozen_weights(self) -> float:
        """Return the bytes of the whole backbone when none of it trains."""
        sizes, value = self.sizes, self._value
        matrices = sizes.vision_matrices + sizes.block_matrices + sizes.other_matrices
        # Embeddings stay in float32, so an output layer that was tied to them gets a copy.
        rest = sizes.weights - matrices + (sizes.tied_weights if value != _FLOAT else 0)
        saving = sizes.block_matrices * (value - _FOUR_BITS) if self.design.bits else 0
        return _FLOAT * rest + value * matrices - saving

    def training(
        self, instances: int, optimizer: str = "adam", checkpoints: bool = False, shards: int = 1
    ) -> float:
        """Return the peak of a step with this many instances in a pass, on one of FSDP's shards."""
        sizes, finetune, value = self.sizes, self.design.finetune, self._value
        if finetune == "lora":
            trained, frozen, matrices = self._adapters, self.frozen_weights(), self._adapters
        else:
            trained, frozen = sizes.weights, 0.0
            matrices = sizes.block_matrices + sizes.other_matrices + sizes.vision_matrices
            if finetune == "frozen-vision":
                trained, frozen = trained - sizes.vision_weights, value * sizes.vision_weights
                matrices -= sizes.vision_matrices
        state = (frozen + trained * _FLOAT * (3 if optimizer == "adam" else 2)) / shards
        gradients = trained * _FLOAT / shards
        casts = matrices * value / shards if value != _FLOAT else 0
        unpacked = value * sizes.largest_matrix if self.design.bits else 0
        activations = instances * self._activations(checkpoints)
        # Gradients and activations are held together from the second pass of a step on.
        return state + unpacked + casts + gradients + activations

    def decoding(self, prompts: int, hypotheses: int) -> float:
        """Return the peak of decoding this many prompts at once, with `hypotheses` for each."""
        sizes, decoder = self.sizes, self.sizes.decoder
        length = sizes.frame + self.prompt_tokens
        reader = sizes.encoder if sizes.encoder.blocks else decoder
        working = length * self._per_token(reader) / reader.blocks / 2
        if sizes.encoder.blocks:
            cache = self._value * length * decoder.cross_values
            cache += hypotheses * self._value * self.output_tokens * decoder.cached_values
        else:  # Rotary embeddings leave the cache in float32.
            cache = hypotheses * _FLOAT * (length + self.output_tokens) * decoder.cached_values
        features = self._value * sizes.feature_values
        logits = hypotheses * 3 * _FLOAT * sizes.vocabulary
        weights = self.frozen_weights() + self._value * self._adapters
        return weights + prompts * (working + cache + features + logits)

    def _per_token(self, stack: Stack) -> float:
        return self._value * stack.values + _FLOAT * stack.norm_values

    def _activations(self, checkpoints: bool) -> float:
        """Return the bytes that one instance keeps for the backward pass."""
        sizes, prompt = self.sizes, self.sizes.frame + self.prompt_tokens
        passes = [(sizes.decoder, prompt + self.output_tokens, sizes.regions)]
        if sizes.encoder.blocks:
            passes = [(sizes.encoder, prompt, sizes.regions)]
            passes.append((sizes.decoder, self.output_tokens, prompt))
        if self.design.finetune == "full" and sizes.vision.blocks:
            passes.append((sizes.vision, sizes.patches, 0))
        kept, working = 0.0, 0.0
        for stack, tokens, across in passes:
            whole = tokens * self._per_token(stack) + across * 2 * self._value * stack.cross_values
            kept += tokens * _FLOAT * stack.input_values if checkpoints else whole
            working = max(working, whole / stack.blocks * (1.5 if checkpoints else 0.5))
        # The loss holds the log-probabilities and two gradients of their size.
        loss = self.output_tokens * sizes.vocabulary * 3 * _FLOAT
        return kept + max(working, loss) + 2 * self._value * sizes.feature_values


def estimate(
    model: MemoryModel, train: TrainSettings, options: ExecutionOptions, workers: int, beams: int
) -> GpuMemory:
    """Return what one worker of a row needs, with the overhead of CUDA and of torch's allocator."""

    def on_card(tensors: float) -> int:
        return round(_CONTEXT_BYTES + _SLACK * tensors)

    prompts = max(options.decode_batch // max(beams, HYPOTHESES_PER_PROMPT), 1)
    training, least = None, model.decoding(1, beams)
    if model.design.finetune != "none":
        how = train.optimizer, options.gradient_checkpointing, workers if options.fsdp else 1
        instances = math.ceil((train.batch_size or 1) / options.gradient_accumulation / workers)
        training = on_card(model.training(instances, *how))
        least = max(least, model.training(1, *how))
    return GpuMemory(training, on_card(model.decoding(prompts, beams)), on_card(least))
