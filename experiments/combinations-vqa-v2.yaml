# The same on VQA v2.
extends: combinations-vqa-v1.yaml
data: {format: vqa-v2, path: ~/data/vqa, images: ~/data/coco, leaderboard: false}
train.epochs: 50
published:
  source: Agrawal et al. (2018)
  note: on VQA v2, the oracle of GVQA and SAN is 9.94 above SAN, and their ensemble 0.51 above SAN+SAN.
