# UpDn, RUBi, LMH, GVQA and the priors on SLAKE-CP, whose train and test have other answers.
name: slake-cp-debiasing
extends: slake.yaml
data.name: slake-cp
data.path: ~/data/slake/changing_priors
data.images: ~/data/slake/imgs
model: {family: updn, sizes: {hidden: 256}}
train: {epochs: 12}
variants:
  updn: {label: UpDn}
  lmh: {label: UpDn + LMH, model.debias: lmh}
  softmax: {label: "UpDn, softmax", model.loss: softmax}
  rubi: {label: "UpDn, softmax + RUBi", model.loss: softmax, model.debias: rubi}
  san: {label: SAN, model: {family: san}}
  gvqa: {label: GVQA, model: {family: gvqa}, train.classifier.epochs: 3}
  prior: {label: Type prior, model: {family: prior}}
  inverted-prior: {label: Inverted prior, model: {family: prior, inverted: true}}
