"""OFA's image embedder: the first three stages of a ResNet, with a stride of 16."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck


class ResNetStages(nn.Module):
    """Turns pixels [images, 3, H, W] into features [images, 16 × width, H / 16, W / 16]."""

    def __init__(self, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = _stage(width, width, blocks[0], stride=1)
        self.layer2 = _stage(4 * width, 2 * width, blocks[1], stride=2)
        self.layer3 = _stage(8 * width, 4 * width, blocks[2], stride=2)

    def forward(self, pixels: Tensor) -> Tensor:
        stem = nn.functional.max_pool2d(self.bn1(self.conv1(pixels)).relu(), 3, 2, padding=1)
        return self.layer3(self.layer2(self.layer1(stem)))

    def blocks(self) -> list[nn.Module]:
        """Return the bottleneck blocks of all three stages."""
        return [*self.layer1, *self.layer2, *self.layer3]


def _stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    shortcut = nn.Sequential(
        nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)
    )
    rest = (Bottleneck(4 * width, width) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride, shortcut), *rest)
