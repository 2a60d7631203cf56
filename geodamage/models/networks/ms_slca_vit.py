"""MS-SLCA-ViT: a multi-scale tokenizer, and scene and local streams joined by cross-attention."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import WINDOW_CELLS, WINDOW_PX
from geodamage.models.head import DROPOUT
from geodamage.models.networks.base import Depth, Encoding, FeatureCount, Size, TileNetwork
from geodamage.models.networks.layers import (
    EVIDENCE_WIDTH,
    CoverDecoder,
    ResNetStem,
    attend,
    attention_weights,
    cover_evidence,
    feed_forward,
    tile_shares,
)


@dataclass(frozen=True)
class SlcaSettings:
    """The defaults are the paper's network. Its ablations change `patches` to `dropout`."""

    size: Annotated[int, Field(ge=1, le=WINDOW_PX)] = 128
    width: Size = 128
    depth: Depth = 6
    heads: Size = 2
    top_k: Size = 16
    patches: Annotated[tuple[Size, ...], Field(min_length=1)] = (8, 16, 32)
    scale_fusion: Literal["gate", "none", "pyramid"] = "gate"
    local_stream: bool = True
    dropout: Annotated[float, Field(ge=0, lt=1)] = DROPOUT
    cover: bool = False  # draw a cover map, with the help of a short ResNet stem
    cell_features: FeatureCount = 0  # kept beside the cover map

    def __post_init__(self) -> None:
        if self.width % self.heads or any(self.size % patch for patch in self.patches):
            raise ValueError("heads must divide width, and each of the patches must divide size")
        if len(set(self.patches)) < len(self.patches) or self.top_k > self.tokens:
            raise ValueError("patches must differ, and make at least top_k tokens")

    @property
    def tokens(self) -> int:
        return sum((self.size // patch) ** 2 for patch in self.patches)


class PatchBranch(nn.Module):
    """A patch embedding with a strided 1 x 1 shortcut (the paper's eq. 1)."""

    def __init__(self, patch: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, width, patch, patch, bias=False)
        self.shortcut = nn.Conv2d(3, width, 1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.patch = patch

    def forward(self, images: Tensor) -> Tensor:
        corners = images[..., :: self.patch, :: self.patch].contiguous()
        tokens: Tensor = self.norm(self.embed(images) + self.shortcut(corners))
        return tokens


class MultiScaleTokenizer(nn.Module):
    """Tokens at several patch sizes, weighted for each image by a gate (eq. 2 and 3)."""

    def __init__(self, settings: SlcaSettings) -> None:
        super().__init__()
        width = settings.width
        scales = len(settings.patches)
        self.patches = {patch: PatchBranch(patch, width) for patch in settings.patches}
        self.branches = nn.ModuleList(self.patches.values())
        layers = (
            nn.Linear(scales * width, width),
            nn.GELU(),
            nn.Linear(width, scales),
            nn.Softmax(-1),
        )
        self.gate = (
            nn.Sequential(*layers) if settings.scale_fusion == "gate" and scales > 1 else None
        )
        self.pyramid = settings.scale_fusion == "pyramid"

    def forward(self, images: Tensor) -> Tensor:
        maps = [branch(images) for branch in self.branches]
        if self.gate:
            weights = self.gate(torch.cat([tokens.mean((2, 3)) for tokens in maps], 1))
            maps = [tokens * weights[:, i, None, None, None] for i, tokens in enumerate(maps)]
        if self.pyramid:
            for i in reversed(range(len(maps) - 1)):
                maps[i] = maps[i] + F.interpolate(maps[i + 1], size=maps[i].shape[2:])
        return torch.cat([tokens.flatten(2) for tokens in maps], 2).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.weights = nn.Identity()  # where `explain` listens
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        tokens = self.norm(tokens)
        key, value = self.key_value(tokens if context is None else self.norm(context)).chunk(2, -1)
        weights = self.weights(attention_weights(self.query(tokens), key, self.heads))
        mixed: Tensor = self.out(attend(weights, value))
        return mixed


class Stream(nn.Module):
    """One block of one stream: self-attention, gated cross-attention (eq. 5, 6), feed-forward."""

    def __init__(self, settings: SlcaSettings) -> None:
        super().__init__()
        self.own = Attention(settings.width, settings.heads)
        self.feed_forward = feed_forward(settings.width, 4)
        if settings.local_stream:
            self.cross = Attention(settings.width, settings.heads)
            self.gate = nn.Parameter(torch.tensor(0.1))


class SlcaBlock(nn.Module):
    def __init__(self, settings: SlcaSettings) -> None:
        super().__init__()
        self.scene = Stream(settings)
        self.local = Stream(settings) if settings.local_stream else None

    def forward(self, scene: Tensor, local: Tensor) -> tuple[Tensor, Tensor]:
        scene = scene + self.scene.own(scene)
        if self.local:
            local = local + self.local.own(local)
            from_local = self.scene.cross(scene, local)
            from_scene = self.local.cross(local, scene)
            scene = scene + self.scene.gate * from_local
            local = local + self.local.gate * from_scene
            local = local + self.local.feed_forward(local)
        return scene + self.scene.feed_forward(scene), local


class MsSlcaVit(TileNetwork):
    """With a cover map it sees each window whole, once, and a tile pools its own tokens."""

    cover_path = ("stem", "tokenizer", "blocks", "class_token", "positions", "decoder")

    def __init__(self, classes: int, settings: SlcaSettings) -> None:
        width = settings.width
        streams = 1 + settings.local_stream
        vector_width = streams * width + settings.cover * (width + EVIDENCE_WIDTH)
        super().__init__(vector_width, classes, width, settings.dropout, settings.size)
        self.settings = settings
        self.tokenizer = MultiScaleTokenizer(settings)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + settings.tokens, width))
        self.blocks = nn.ModuleList(SlcaBlock(settings) for _ in range(settings.depth))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(streams))
        if settings.cover:
            # Its patches are 7 m wide, and lose the texture by which rubble is known.
            self.stem = ResNetStem(coarse=False)
            self.decoder = CoverDecoder(width, settings.cell_features)

    def encode(self, images: Tensor, masks: Tensor) -> Encoding:
        if self.stem is None or self.decoder is None:
            return super().encode(images, masks)
        _, fine, _ = self.stem(images)
        of_window, tokens = self.encode_tiles(self.resized(images))
        side = WINDOW_CELLS // 2
        context = F.interpolate(tokens, size=side, mode="bilinear")
        context = F.layer_norm(context.permute(0, 2, 3, 1), context.shape[1:2])
        cover, features = self.decoder(fine, context.permute(0, 3, 1, 2))
        _, shares = tile_shares(masks, side)
        parts = (
            of_window[:, None].expand(-1, masks.shape[1], -1),
            shares @ context.flatten(1, 2),
            cover_evidence(cover.detach() if self.training else cover, masks),
        )
        return Encoding(torch.cat(parts, -1), cover, tokens, features)

    def encode_tiles(self, images: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.tokenizer(images)
        scene = (
            torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1)
            + self.positions
        )
        strongest = scene[:, 1:].norm(dim=-1).topk(self.settings.top_k).indices + 1  # eq. 4
        local = torch.cat(
            [scene[:, :1], scene.gather(1, strongest[..., None].expand(-1, -1, scene.shape[2]))], 1
        )
        for block in self.blocks:
            scene, local = block(scene, local)
        vectors = [
            norm(stream[:, 0]) for norm, stream in zip(self.norms, (scene, local), strict=False)
        ]
        side = self.settings.size // self.settings.patches[0]
        return torch.cat(vectors, -1), scene[:, 1 : 1 + side**2].transpose(1, 2).unflatten(
            2, (side, side)
        )
