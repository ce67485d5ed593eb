# Oracles and ensembles of GVQA and SAN on VQA v1 (Agrawal et al., 2018).
extends: models-vqa-v1.yaml
variants:
  san: {label: SAN, model: {family: san}}
  gvqa: {label: GVQA}
  no-vcc-loss: {label: No VCC loss, model.vcc_loss: false}
ensembles:
  oracle-gvqa-san: {label: "GVQA, SAN", members: [gvqa, san], combine: oracle}
  oracle-san-san: {label: "SAN, SAN", members: [san, san], combine: oracle}
  oracle-no-vcc-loss-san: {label: "No VCC loss, SAN", members: [no-vcc-loss, san], combine: oracle}
  gvqa-san: {label: GVQA+SAN, members: [gvqa, san]}
  san-san: {label: SAN+SAN, members: [san, san]}
  no-vcc-loss-san: {label: No VCC loss+SAN, members: [no-vcc-loss, san]}
published:
  source: Agrawal et al. (2018)
  note: on VQA v1, GVQA+SAN is 0.35 above SAN+SAN.
  scores: {vqa-v1: {san: 55.86, gvqa: 51.12, oracle-gvqa-san: 63.77}}
