# The same on VQA v2, where Agrawal et al. (2018) have the oracle of GVQA and SAN 9.94 points above
# SAN, and their ensemble 0.51 above SAN+SAN.
extends: combinations-vqa-v1.yaml
data: {format: vqa-v2, path: ~/data/vqa, images: ~/data/coco, leaderboard: false}
train.epochs: 50
published: null
