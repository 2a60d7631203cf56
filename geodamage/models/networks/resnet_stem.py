"""ResNet-18 up to its third layer, under timm's names, so that its weights load as they are."""

from torch import Tensor, nn
from torch.nn import functional as F

EARLY_WIDTH, FINE_WIDTH, COARSE_WIDTH = 64, 128, 256


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        shrink = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*(shrink if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(change + self.downsample(x))


def _layer(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(Residual(inputs, width), Residual(width, width))


class ResNetStem(nn.Module):
    """Without `coarse` it ends after the second layer, and its last two maps are the same."""

    def __init__(self, coarse: bool = True) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, EARLY_WIDTH, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(EARLY_WIDTH)
        self.layer1 = _layer(EARLY_WIDTH, EARLY_WIDTH)
        self.layer2 = _layer(EARLY_WIDTH, FINE_WIDTH)
        self.layer3 = _layer(FINE_WIDTH, COARSE_WIDTH) if coarse else nn.Identity()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the early, fine and coarse maps, with a token every 4, 8 and 16 pixels."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        early = self.layer1(x)
        fine = self.layer2(early)
        return early, fine, self.layer3(fine)
