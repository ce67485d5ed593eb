# Whether SAN gains from Q_main alone, on VQA-CP v2. Agrawal et al. (2018) report +1.36.
extends: ../experiments/models-vqa-cp-v2.yaml
model: {family: san}
variants:
  san: {label: SAN}
  q-main: {label: SAN on Q_main, model.question: main}
published: {source: Agrawal et al. (2018), scores: {vqa-cp-v2: {san: 24.96, q-main: 26.32}}}
