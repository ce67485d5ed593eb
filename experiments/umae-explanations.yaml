# The explanation table of Whitehouse et al. (2023), with VQA-X zero-shot. Published S_E on A-OKVQA:
# 7.90, 48.29, 50.15, 50.82; for the last row, 40.27 on VCR and 40.67 on VQA-X.
name: umae-explanations
extends: umae-answers.yaml
variants:
  untuned: {label: Untuned, model.finetune: none, model.objects: null, model.choice: word-vectors}
  separate:
    label: Two models
    model.separate_models: true
    data.okvqa: null
    data.vcr: null
    data.aokvqa.upsample: 1
    train.epochs: 100
  one-dataset:
    label: UMAE on A-OKVQA
    data.okvqa: null
    data.vcr: null
    data.aokvqa.upsample: 1
    train.epochs: 100
  umae: {label: UMAE on all}
