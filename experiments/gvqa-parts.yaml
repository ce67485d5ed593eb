# How well each of GVQA's parts does its own job on VQA-CP v1. Agrawal et al. (2018) report 99.84 for
# the classifier; for the ACP 54.06 top-1, 84.25 on attributes, 43.17 on objects and 65.33 top-3; and
# 53 for the VCC's F1. The report's example browser shows their figures of attention and concepts.
extends: ../ablations/gvqa-components.yaml
variants: {gvqa: {label: GVQA}}
parts: true
