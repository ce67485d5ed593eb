# An ordinary split, on which every model converges and so accuracies can be compared.
name: benchmark
data: {format: shapes, scenes: 2000}
features: {backbone: timm/resnet18.a1_in1k, size: 96, layer: 3}
model:
  family: gvqa
  sizes: {embedding: 64, classifier: 64, acp: 64, vcc: 128, vcc_head: 128, ap: 64, ce: 64, vv: 64}
train:
  epochs: 20
  batch_size: 128
  lr: 2e-3
  warmup: 0.1
  dropout: 0.1
  classifier: {epochs: 3}
  acp: {epochs: 3}
variants:
  gvqa: {}
  q-full: {model.question: full}
  ce-lstm: {model.concept_extractor: lstm}
  acp-lstm: {model.cluster_predictor: lstm}
  no-vcc-loss: {model.vcc_loss: false}
  no-vcc-loss-acp-lstm: {model.vcc_loss: false, model.cluster_predictor: lstm}
  san: {model: {family: san, sizes: {embedding: 64, hidden: 128}}}
  san-q-main: {model: {family: san, question: main, sizes: {embedding: 64, hidden: 128}}}
seeds: [0, 1, 2]
resources: {gpus: 0}
