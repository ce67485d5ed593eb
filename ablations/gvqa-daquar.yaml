# GVQA's component ablation on DAQUAR, split again so that the priors change.
extends: ../experiments/daquar.yaml
data.name: daquar-changing-priors
data.resplit: changing-priors
model: {family: gvqa}
train: {epochs: 12, classifier: {epochs: 3}}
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
  san: {label: SAN, model: {family: san}}
  prior: {label: Type prior, model: {family: prior}}
