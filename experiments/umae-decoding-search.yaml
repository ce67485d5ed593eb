# Optuna searches the quickstart model's sampling settings. Nothing is trained again.
name: umae-decoding-search
extends: umae-quickstart.yaml
variants: {umae: {label: UMAE}}
decode: {qa-e: {strategy: nucleus}}
search:
  space:
    decode.qa-e.p: {uniform: [0.1, 0.99]}
    decode.qa-e.temperature: {loguniform: [0.5, 2]}
  trials: 16
  metric: cider
