# The quickstart's best model on validation. First: vqalab run ablations/quickstart.yaml
models:
  best: {study: ../ablations/quickstart.yaml, variant: best}
