# Tunes SAN and UpDn on SLAKE's validation set. The best row is the one that is best there.
extends: slake.yaml
train: {epochs: 12}
variants:
  san: {label: SAN, model: {family: san, sizes: {hidden: 256}}}
  updn: {label: UpDn, model: {family: updn, sizes: {hidden: 256}}}
ensembles:
  both: {label: SAN+UpDn, members: [san, updn], combine: mean}
search:
  space:
    train.lr: {loguniform: [5e-4, 4e-3]}
    train.dropout: {uniform: [0.1, 0.4]}
  trials: 8
