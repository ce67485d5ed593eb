# The ensemble beside its members; all three share one backbone pass for an image.
# First: vqalab run ablations/quickstart.yaml
models:
  gvqa-san: {study: ../ablations/quickstart.yaml, variant: gvqa-san}
  gvqa: {study: ../ablations/quickstart.yaml, variant: gvqa}
  san: {study: ../ablations/quickstart.yaml, variant: san}
replicas: {min: 1, max: 2}
