# A GVQA ablation on generated scenes, small enough for two CPU cores.
name: quickstart
data: {format: shapes, scenes: 3000, resplit: changing-priors}
features: {backbone: timm/resnet18.a1_in1k, size: 96, layer: 3}
model:
  family: gvqa
  sizes: {embedding: 64, classifier: 64, acp: 64, vcc: 128, vcc_head: 128, ap: 64, ce: 64, vv: 64}
train:
  epochs: 20
  batch_size: 128
  lr: 3e-3
  warmup: 0.1
  dropout: 0.1
  classifier: {epochs: 3}
  acp: {epochs: 3}
variants:
  gvqa: {label: GVQA}
  q-full: {label: Q_full, model.question: full}
  ce-lstm: {label: CE→LSTM, model.concept_extractor: lstm}
  no-vcc-loss: {label: No VCC loss, model.vcc_loss: false}
  san: {label: SAN, model: {family: san, sizes: {embedding: 64, hidden: 128}}}
seeds: {least: 3, most: 5, margin: 2}  # a row stops at three if that decides it
ensembles:
  gvqa-san: {label: GVQA+SAN, members: [gvqa, san], combine: product}
