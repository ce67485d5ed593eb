# Tunes GVQA's and SAN's learning rate and dropout, then runs each winner on three seeds.
extends: ../ablations/quickstart.yaml
name: quickstart-search
seeds: [0, 1, 2]
variants:
  gvqa: {label: GVQA}
  san: {label: SAN, model: {family: san, sizes: {embedding: 64, hidden: 128}}}
search:
  space:
    train.lr: {loguniform: [3e-4, 1e-2]}
    train.dropout: [0.0, 0.1, 0.3]
  trials: 8
