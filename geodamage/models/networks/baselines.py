"""The papers' baselines, from the `transformers` library (the `research` extra)."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from geodamage.classes import WINDOW_PX
from geodamage.errors import ModelError
from geodamage.models.head import DROPOUT
from geodamage.models.networks.base import TileNetwork

# For each, its weights on the Hugging Face hub and the same shape as a configuration.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "resnet": ("microsoft/resnet-50", {}),
    "efficientnet": (
        "google/efficientnet-b0",
        {
            "width_coefficient": 1.0,
            "depth_coefficient": 1.0,
            "hidden_dim": 1280,
            "batch_norm_momentum": 0.1,
        },
    ),
    "vit": ("google/vit-base-patch16-224", {}),
}


@dataclass(frozen=True)
class BaselineSettings:
    family: Literal["resnet", "efficientnet", "vit"]
    config: dict[str, Any] | None = None  # changes to the shape, which rule out pretrained weights


class Baseline(TileNetwork):
    def __init__(self, classes: int, settings: BaselineSettings) -> None:
        try:
            from transformers import AutoConfig, AutoModel
        except ImportError as error:
            raise ModelError(
                f'{settings.family} needs an extra. Run: pip install ".[research]"'
            ) from error
        repository, shape = FAMILIES[settings.family]
        config = AutoConfig.for_model(settings.family, **shape | (settings.config or {}))
        vit = settings.family == "vit"
        width = (
            config.hidden_size
            if vit
            else getattr(config, "hidden_dim", None) or config.hidden_sizes[-1]
        )
        super().__init__(width, classes, 128, DROPOUT, WINDOW_PX)
        self.repository = None if settings.config else repository
        self.options: dict[str, Any] = (
            {"add_pooling_layer": False, "attn_implementation": "eager"} if vit else {}
        )
        self.backbone = AutoModel.from_config(config, **self.options)
        if settings.family == "efficientnet":
            # The library starts even its batch norms near zero, and no gradient gets through.
            for layer in self.backbone.modules():
                if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                    layer.reset_parameters()

    def encode_tiles(self, images: Tensor) -> tuple[Tensor, Tensor]:
        tokens: Tensor = self.backbone(images).last_hidden_state
        if tokens.ndim == 4:
            return tokens.mean((2, 3)), tokens
        side = round((tokens.shape[1] - 1) ** 0.5)
        return tokens[:, 0], tokens[:, 1:].transpose(1, 2).unflatten(2, (side, side))
