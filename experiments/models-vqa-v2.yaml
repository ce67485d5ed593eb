# The model comparison of Agrawal et al. (2018) on VQA v2, whose val is the test set. They report
# GVQA 3.78 points below SAN.
extends: models-vqa-cp-v2.yaml
data: {format: vqa-v2, path: ~/data/vqa, images: ~/data/coco, leaderboard: false}
