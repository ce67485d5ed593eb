# The three finetuned models of umae-explanations.yaml, on just the questions that all of them
# answer rightly.
name: umae-same-subset
extends: umae-answers.yaml
same_subset: true
variants:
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
  note: on A-OKVQA, 770 questions, with S_E 42.4, 45.8 and 46.8.
