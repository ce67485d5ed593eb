"""What planning knows of a backbone from its `config.json`, without importing torch."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vqalab.errors import InputError
from vqalab.models.prompting.contamination import contamination_caveat
from vqalab.models.umae.backbones.ofa_config import STRIDE, OfaConfig
from vqalab.store.keys import Keyed, key_of
from vqalab.store.pretrained import Pretrained

if TYPE_CHECKING:
    from vqalab.models.umae.backbones.base import Vlm

# The test questions of these formats come from VQA v2, on which OFA and BLIP were trained.
_VQA_FORMATS = ("vqa-v1", "vqa-v2", "vqa-cp-v1", "vqa-cp-v2", "vqa-x")


@dataclass(frozen=True)
class BackboneSource(Keyed):
    """A pretrained model and how its images are preprocessed: all that is needed to load it."""

    model: Pretrained
    image_size: int | None
    """Images are resized to a square of this side. With None, the processor takes them whole."""
    processor: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """These settings are passed to a transformers model's image processor."""

    @classmethod
    def of(cls, model: Pretrained, image_size: int | None, processor: Mapping[str, Any]) -> Self:
        """Check that the model can run with these settings. It supplies the default image size."""
        config = cls(model, None).config
        kind, default_size = config.get("model_type"), None
        if kind == "ofa":
            ofa = OfaConfig.read(model.folder())
            default_size, largest = ofa.image_size, STRIDE * ofa.image_bucket_size
            if (image_size or default_size) > largest:
                raise InputError(f"model.image_size: {model.name} takes at most {largest}")
            for name in ("vocab.json", "merges.txt"):
                if not (model.folder() / name).exists():
                    raise InputError(f"model.backbone: {model.name} lacks {name}")
        elif kind == "blip":
            if config.get("architectures") != ["BlipForQuestionAnswering"]:
                raise InputError(f"model.backbone: {model.name} is not BLIP's model for questions")
            default_size = config.get("vision_config", {}).get("image_size", 384)
        elif not any("vision_config" in block for block in (config, config.get("encoder", {}))):
            raise InputError(f"model.backbone: {model.name} is not an image-text-to-text model")
        elif config.get("quantization_config"):
            advice = "name the model that it was made from, and set model.bits: 4"
            raise InputError(f"model.backbone: {model.name} is stored quantized; {advice}")
        elif fixed := _fixed_size(model.folder()):
            if image_size not in (None, fixed) and not processor:
                raise InputError(f"model.image_size: {model.name}'s processor resizes to {fixed}")
            if kind == "florence2":  # Its processor does just what our own resizing does.
                default_size = fixed
        if processor and kind in ("ofa", "blip"):
            raise InputError(f"model.processor has no effect on {model.name}; see model.image_size")
        return cls(model, image_size or default_size, processor)

    @cached_property
    def key(self) -> str:
        return key_of([self.model, self.image_size, self.processor])

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_json(self.model.folder() / "config.json")

    @cached_property
    def chat_template(self) -> str:
        """The text of the processor's chat template, or nothing if it has none."""
        if self.config["model_type"] in ("ofa", "blip"):
            return ""
        folder = self.model.folder()
        if (file := folder / "chat_template.jinja").exists():
            return file.read_text(encoding="utf-8")
        files = (folder / "chat_template.json", folder / "processor_config.json")
        return next((str(t) for file in files if (t := _read_json(file).get("chat_template"))), "")

    @property
    def is_chat(self) -> bool:
        return bool(self.chat_template)

    @property
    def _text_config(self) -> dict[str, Any]:
        return self.config.get("text_config", self.config)

    @property
    def vocabulary_size(self) -> int | None:
        return self._text_config.get("vocab_size")

    @property
    def max_text_length(self) -> int | None:
        return self._text_config.get("max_position_embeddings")

    @property
    def values_per_image(self) -> int:
        """The size of one image's vision features, or 0 if only running the model would tell."""
        if self.image_size is None:
            return 0
        if self.config["model_type"] == "ofa":
            channels = 16 * self.config.get("resnet_base_width", 64)
            return math.ceil(self.image_size / STRIDE) ** 2 * channels
        if self.config["model_type"] == "blip":
            vision = self.config.get("vision_config", {})
            regions = (self.image_size // vision.get("patch_size", 16)) ** 2 + 1
            return regions * vision.get("hidden_size", 768)
        return 0

    def caveat(self, format: str) -> str | None:
        """Say why scores on a dataset of this format may not be those of unseen questions."""
        name = Path(self.model.name).name  # A model card must not reveal its maker's folders.
        if self.config["model_type"] in ("ofa", "blip"):
            if format not in _VQA_FORMATS:
                return None
            return f"{name} was trained on VQA v2, from which these test questions come"
        return contamination_caveat(name, format)

    def load(self, *, compact: bool = False, system: str | None = None) -> "Vlm":
        """Load the model in float32, on the CPU.

        With `compact`, linear layers that are stored in 16 bits may stay so. OFA and BLIP are
        stored in float32. A chat model's prompts open with the message `system`, if it is given.
        """
        if system and not self.is_chat:
            raise InputError(f"model.system: {self.model.name} has no chat template")
        folder, kind = self.model.folder(), self.config["model_type"]
        if kind == "ofa" and self.image_size:
            from vqalab.models.umae.backbones.ofa import Ofa

            return Ofa(folder, self.image_size).eval()
        if kind == "blip" and self.image_size:
            from vqalab.models.umae.backbones.blip import Blip

            return Blip(folder, self.image_size).eval()
        from vqalab.models.umae.backbones.auto import load_generic

        return load_generic(folder, self.image_size, self.processor, compact, system).eval()


def _read_json(file: Path) -> dict[str, Any]:
    """Return the settings in one of a model's optional files."""
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise InputError(f"{file}: not a model's configuration") from None


def _fixed_size(folder: Path) -> int | None:
    """Return the side to which the model's processor resizes a square image, if that is fixed."""
    for name in ("processor_config.json", "preprocessor_config.json"):
        config = _read_json(folder / name)
        config = config.get("image_processor", config)
        size = config.get("max_image_size") or config.get("size")
        if isinstance(size, dict) and len(sides := set(filter(None, size.values()))) == 1:
            return sides.pop()
    return None
