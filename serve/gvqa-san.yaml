# The ensemble beside the very runs that are its members; all three share one backbone pass.
# First: vqalab run ablations/quickstart.yaml
models:
  gvqa-san: {study: ../ablations/quickstart.yaml, variant: gvqa-san}
  gvqa: {study: ../ablations/quickstart.yaml, variant: gvqa-san, member: gvqa}
  san: {study: ../ablations/quickstart.yaml, variant: gvqa-san, member: san}
replicas: {min: 1, max: 2}
