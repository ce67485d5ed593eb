# The explanation table of Whitehouse et al. (2023), with VQA-X zero-shot.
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
published:
  source: Whitehouse et al. (2023)
  scores:
    aokvqa: {untuned: {s_e: 7.90}, separate: {s_e: 48.29}, one-dataset: {s_e: 50.15}, umae: {s_e: 50.82}}
    vcr: {umae: {s_e: 40.27}}
    vqa-x: {umae: {s_e: 40.67}}
