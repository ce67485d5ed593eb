# The model comparison of Agrawal et al. (2018) on VQA-CP v1.
extends: models-vqa-cp-v2.yaml
data: {format: vqa-cp-v1, path: ~/data/vqa-cp, images: ~/data/coco}
train.epochs: 100
