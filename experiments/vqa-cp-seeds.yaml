# GVQA's gain over SAN on four changing-priors splits of VQA v2. The paper trained once per split;
# the further seeds are what lets the gain be tested.
extends: ../ablations/gvqa-components.yaml
name: vqa-cp-seeds
data: {format: vqa-v2, path: ~/data/vqa, images: ~/data/coco, resplit: changing-priors}
train.epochs: 50  # 150,000 steps on this larger train
variants:
  san: {label: SAN, model: {family: san}}
  gvqa: {label: GVQA}
split_seeds: [0, 1, 2, 3]
seeds: [0, 1, 2]
published:
  source: Agrawal et al. (2018)
  note: on VQA v2, a gain of 7.14 with an s.e. of splits of 1.36; the four test splits hold 84% of it.
