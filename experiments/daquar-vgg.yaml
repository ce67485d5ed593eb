# SAN on the features that its authors used. The other settings were chosen on validation.
extends: daquar.yaml
features: {backbone: timm/vgg16.tv_in1k, size: 448}
model.sizes.hidden: 256
train: {lr: 2.5e-3, dropout: 0.5, questions_per_image: 1}
