# What reviewers of VQA-CP papers ask for: UpDn, with and without RUBi and LMH, and a baseline that
# only inverts train's prior. Read the report's in-domain scores and "Other" beside the total.
# The published RUBi has another base network than UpDn.
name: vqa-cp-debiasing
data: {format: vqa-cp-v2, path: ~/data/vqa-cp, images: ~/data/coco}
features: {regions: ~/data/bottom-up/trainval_36}
model: {family: updn, word_vectors: ~/data/glove/glove.6B.300d.txt}
train: {epochs: 15, batch_size: 512, lr: 2e-3, clip_norm: 0.25, dropout: 0.5}
variants:
  updn: {label: UpDn}
  lmh: {label: UpDn + LMH, model.debias: lmh}
  softmax: {label: "UpDn, softmax", model.loss: softmax}
  rubi: {label: "UpDn, softmax + RUBi", model.loss: softmax, model.debias: rubi}
  inverted-prior: {label: Inverted prior, model: {family: prior, inverted: true}}
seeds: [0, 1, 2]
published:
  source: Cadene et al. (2019) and Clark et al. (2019)
  scores:
    vqa-cp-v2:
      updn: {accuracy: 39.34, accuracy_yes_no: 42.13, accuracy_number: 12.29, accuracy_other: 45.29}
      rubi: {accuracy: 47.11, accuracy_yes_no: 68.65, accuracy_number: 20.28, accuracy_other: 43.18}
      lmh: {accuracy: 52.01, accuracy_yes_no: 72.58, accuracy_number: 31.12, accuracy_other: 46.97}
