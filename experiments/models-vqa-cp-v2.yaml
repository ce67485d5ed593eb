# The model comparison of Agrawal et al. (2018) on VQA-CP v2. The other models-*.yaml repeat it on
# their datasets. Sizes follow each model's own release. d-LSTM, NMN and MCB have `train` blocks of
# their own, which the study's does not reach; they decay by cosine, and NMN has Adam for Adadelta.
extends: ../ablations/gvqa-components.yaml
name: models-vqa-cp-v2
data: {format: vqa-cp-v2, path: ~/data/vqa-cp, images: ~/data/coco}
train.epochs: 50  # 150,000 steps on this larger train
variants:
  san: {label: SAN, model: {family: san}}
  prior: {label: Type prior, model: {family: prior}}
  lstm-q:
    label: d-LSTM Q
    model: {family: d-lstm, image: false}
    train: &lstm {epochs: 170, batch_size: 500, optimizer: rmsprop, lr: 3e-4, clip_value: 10, dropout: 0.5}
  lstm-qi:
    label: d-LSTM Q + norm I
    model: {family: d-lstm}
    features: {backbone: timm/vgg19.tv_in1k, size: 224}
    train: *lstm
  nmn:
    label: NMN
    model: {family: nmn}
    train: {epochs: 20, batch_size: 100, clip_norm: 10, dropout: 0.5}
  mcb:
    label: MCB
    model: {family: mcb, word_vectors: ~/data/glove/glove.6B.300d.txt}
    features: {backbone: timm/resnet152.tv_in1k, size: 448}
    train: {epochs: 20}
  gvqa: {label: GVQA}
published:
  source: Agrawal et al. (2018)
  scores:
    vqa-cp-v1: {san: 26.88, gvqa: 39.23}
    vqa-cp-v2:
      san: 24.96
      gvqa: {accuracy: 31.30, accuracy_yes_no: 57.99, accuracy_number: 13.68, accuracy_other: 22.14}
    vqa-v1: {san: 55.86, gvqa: 51.12}
