# How well each of GVQA's parts does its own job on VQA-CP v1.
# The report's examples show the paper's figures of attention and concepts.
extends: ../ablations/gvqa-components.yaml
variants: {gvqa: {label: GVQA}}
parts: true
published:
  source: Agrawal et al. (2018)
  note: >-
    on VQA-CP v1, 99.84 for the classifier; for the ACP 54.06 top-1, 84.25 on attributes, 43.17 on
    objects and 65.33 top-3; and 53 for the VCC's F1.
