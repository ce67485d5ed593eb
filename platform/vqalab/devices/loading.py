"""Loading a transformers model, and refusing a checkpoint that lacks some of its weights."""

from pathlib import Path
from typing import Any

import transformers

from vqalab.errors import InputError, named

# An encoder saved with another head has no pooler, and nothing here reads one.
_UNUSED = "pooler."


def load_whole(model_class: Any, folder: Path, **changes: Any) -> Any:
    """Load a model in float32, with `changes` to its config.

    A missing weight is an `InputError`, since transformers would fill it with random values.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # By default, transformers downloads kernels on a GPU and runs their code.
    safe = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False}
    options = {"dtype": "float32", **safe, **changes}
    model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith(_UNUSED)):
        raise InputError(f"{folder}: the checkpoint lacks the weights {named(missing)}")
    return model
