# The answer table of Whitehouse et al. (2023). The other UMAE studies extend this one, and so share
# its checkpoints.
#
# The paper gives no up-sampling ratios; these bring each small dataset to about a quarter of VCR's
# instances. It used a bottom-up detector's objects and attributes; to do the same, write
# `objects: {file: ...}`. It kept photos that another dataset tests on; `overlap: keep` does too.
name: umae-answers
data:
  aokvqa: {format: aokvqa, path: ~/data/aokvqa, images: ~/data/coco, validation_share: 0.05, upsample: 2}
  okvqa: {format: okvqa, path: ~/data/okvqa, images: ~/data/coco, validation_share: 0.05, upsample: 18}
  vcr: {format: vcr, path: ~/data/vcr, validation_share: 0.05}
  vqa-x: {format: vqa-x, path: ~/data/vqax, images: ~/data/coco, use: test, like: aokvqa}
model:
  family: umae
  backbone: OFA-Sys/ofa-large
  image_size: 480
  objects: {detector: facebook/detr-resnet-50}
train: {epochs: 30, batch_size: 16, lr: 1e-5, warmup: 0.4, dropout: 0.1}
decode:
  q-a: {strategy: beam, beams: 5}
  qa-e: {strategy: nucleus, p: 0.4}
score: {word_vectors: ~/data/glove/glove.6B.300d.txt}
variants:
  untuned: {label: Untuned, model.finetune: none, model.tasks: [q-a], model.objects: null}
  answers-only: {label: Q→A, model.tasks: [q-a], data.vcr: null, train.epochs: 100}
  answers-only-vcr:
    label: Q→A on VCR
    model.tasks: [q-a]
    data.aokvqa: null
    data.okvqa: null
    data.vqa-x: null
  umae: {label: UMAE}
  no-prompt-tokens: {label: UMAE without prompt tokens, model.prompt_tokens: false}
published:
  source: Whitehouse et al. (2023)
  scores:
    aokvqa:
      untuned: {accuracy: 48.09, multiple_choice: 24.54, multiple_choice_vectors: 56.19}
      umae: {accuracy: 63.29, multiple_choice: 74.59, multiple_choice_vectors: 65.67}
    okvqa: {umae: 51.77}
    vcr: {umae: 56.66}
