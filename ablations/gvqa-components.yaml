# The component ablation of Agrawal et al. (2018) on VQA-CP v1. Layer sizes are the defaults, which
# follow the authors' released model. They published no training settings; these are those of the
# Torch SAN that the VCC derives from, whose 150,000 steps are about 100 epochs here.
name: gvqa-components
data: {format: vqa-cp-v1, path: ~/data/vqa-cp, images: ~/data/coco}
features: {backbone: timm/vgg16.tv_in1k, size: 448}
model:
  family: gvqa
  word_vectors: ~/data/glove/glove.6B.300d.txt
  clusters: 50
train:
  epochs: 100
  batch_size: 150
  lr: 1e-3
  schedule: constant
  lr_decay: 0.999976
  clip_value: 10
  dropout: 0.5
  classifier: {epochs: 5}
  acp: {epochs: 20}
variants:
  gvqa: {label: GVQA}
  q-full: {label: Q_full, model.question: full}
  ce-lstm: {label: CE→LSTM, model.concept_extractor: lstm}
  acp-lstm: {label: ACP→LSTM, model.cluster_predictor: lstm}
  no-vcc-loss: {label: No VCC loss, model.vcc_loss: false}
  no-vcc-loss-acp-lstm:
    label: No VCC loss, ACP→LSTM
    model.vcc_loss: false
    model.cluster_predictor: lstm
seeds: [0, 1, 2]
published:
  source: Agrawal et al. (2018)
  scores:
    vqa-cp-v1: {gvqa: 39.23, q-full: 33.55, ce-lstm: 27.28, no-vcc-loss: 40.95, no-vcc-loss-acp-lstm: 38.86}
