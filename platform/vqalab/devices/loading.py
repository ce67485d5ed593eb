"""Loading a transformers model without making any of it up."""

from pathlib import Path
from typing import Any

import transformers

from vqalab.errors import InputError, named

# An encoder saved with another head has no pooler, and nothing here reads one.
_UNUSED = "pooler."


def load_whole(kind: Any, folder: Path, **changes: Any) -> Any:
    """In float32, with `changes` to its config. The library would invent a missing weight."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"dtype": "float32", "use_safetensors": True, "trust_remote_code": False}
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options, **changes)
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith(_UNUSED)):
        raise InputError(f"{folder}: the checkpoint lacks the weights {named(missing)}")
    return model
