# With the decoding setting that validation chose. First: vqalab run experiments/umae-quickstart.yaml
models:
  umae: {study: ../experiments/umae-quickstart.yaml, variant: umae}
max_batch: 16
