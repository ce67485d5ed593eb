"""The warning that a pretrained language model may have seen a benchmark's questions."""

# These formats may as well hold a user's private data.
_GENERAL_FORMATS = ("table", "hub", "llava", "shapes")


def contamination_caveat(model_name: str, format: str) -> str | None:
    """Return the caveat for a model whose training data is unknown, if the format is public."""
    if format in _GENERAL_FORMATS:
        return None
    return f"{model_name} may have been trained on these public questions; check its card"
