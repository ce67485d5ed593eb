# The model comparison of Agrawal et al. (2018) on VQA v2, whose val is the test set.
extends: models-vqa-cp-v2.yaml
data: {format: vqa-v2, path: ~/data/vqa, images: ~/data/coco, leaderboard: false}
published: {source: Agrawal et al. (2018), note: "on VQA v2, GVQA is 3.78 below SAN."}
