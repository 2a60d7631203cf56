"""ResNet-18 up to its third layer, under timm's names, so that its weights load as they are."""

from torch import Tensor, nn
from torch.nn import functional as F

FINE_WIDTH, COARSE_WIDTH = 128, 256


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


class ResNetStem(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Residual(inputs, width), Residual(width, width))
            for inputs, width in [(64, 64), (64, FINE_WIDTH), (FINE_WIDTH, COARSE_WIDTH)]
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return maps with a token every 8 and every 16 pixels."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        fine = self.layer2(self.layer1(x))
        return fine, self.layer3(fine)
