# GVQA's gain over SAN on four changing-priors splits of VQA v2. Agrawal et al. (2018) report
# +7.14 with a standard error of 1.36; the table's "s.e. of splits" is that figure's counterpart.
# They trained once per split; the further seeds are what lets the gain be tested.
extends: ../ablations/gvqa-components.yaml
name: vqa-cp-seeds
data: {format: vqa-v2, path: ~/data/vqa, images: ~/data/coco, resplit: changing-priors}
train.epochs: 50  # 150,000 steps on this larger train
variants:
  san: {label: SAN, model: {family: san}}
  gvqa: {label: GVQA}
split_seeds: [0, 1, 2, 3]
seeds: [0, 1, 2]
