"""The model families.

Users write against `family`, `classifier_family`, `layers` and `losses`. `predictor` is what an
exported model implements, and `registry` finds a family by name. `classifier/` holds what all
models with a fixed list of answers share, `ensemble/` combines models, and every other package
holds built-in families.
"""
