# SAN on the features that SLAKE's authors used.
extends: slake.yaml
features: {backbone: timm/vgg16.tv_in1k, size: 224}
