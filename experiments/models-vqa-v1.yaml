# The model comparison of Agrawal et al. (2018) on VQA v1, whose val is the test set.
extends: models-vqa-cp-v1.yaml
data: {format: vqa-v1, path: ~/data/vqa, images: ~/data/coco, leaderboard: false}
