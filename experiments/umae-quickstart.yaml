# Finetunes BLIP on generated scenes and sweeps its decoding, on two CPU cores and without Java.
name: umae-quickstart
data: {format: shapes, scenes: 700, questions_per_scene: 3, test_share: 0.15}
model:
  family: umae
  backbone: Salesforce/blip-vqa-base
  image_size: 128
  finetune: frozen-vision
train: {epochs: 2, lr: 5e-5}
decode:
  qa-e:
    - {strategy: beam, beams: 5}
    - {strategy: top-k, k: [5, 50]}
    - {strategy: [nucleus, typical], p: [0.4, 0.9]}
score: {metrics: [bleu, rouge_l, cider], tokenizer: none}
variants:
  untuned: {label: Untuned, model.finetune: none, decode: {}}
  umae: {label: UMAE}
  joint: {label: UMAE by Q→AE, model.route: joint}
  no-image: {label: UMAE without image, model.test_image: none, decode: {}}
resources: {cpus: 2}
