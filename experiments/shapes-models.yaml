# Every classifier family under changing priors, on generated scenes, small enough for two CPU
# cores. With `--set data.resplit=null`, the same on an ordinary split.
extends: ../ablations/quickstart.yaml
name: shapes-models
seeds: [0, 1, 2]
variants:
  san: {label: SAN, model: {family: san, sizes: {embedding: 64, hidden: 128}}}
  prior: {label: Type prior, model: {family: prior}}
  inverted-prior: {label: Inverted prior, model: {family: prior, inverted: true}}
  lstm-q:
    label: d-LSTM Q
    model: {family: d-lstm, image: false, sizes: &lstm {embedding: 32, lstm: 32, hidden: 128}}
  lstm-qi: {label: d-LSTM Q + norm I, model: {family: d-lstm, sizes: *lstm}}
  nmn: {label: NMN, model: {family: nmn, sizes: {embedding: 32, lstm: 64, find: 64, hidden: 128}}}
  mcb: {label: MCB, model: {family: mcb, sizes: {embedding: 32, lstm: 32, sketch: 256, attention: 32}}}
  updn: {label: UpDn, model: {family: updn, sizes: {hidden: 96}}}
  lmh: {label: UpDn + LMH, model: {family: updn, debias: lmh, sizes: {hidden: 96}}}
  rubi: {label: SAN + RUBi, model: {family: san, debias: rubi, sizes: {embedding: 64, hidden: 128}}}
  gvqa: {label: GVQA}
parts: true
