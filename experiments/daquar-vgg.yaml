# SAN on the features that its authors used.
extends: daquar.yaml
features: {backbone: timm/vgg16.tv_in1k, size: 448}
train: {epochs: 12}
