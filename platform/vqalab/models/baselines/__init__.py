"""The models that the VQA-CP literature compares with."""
