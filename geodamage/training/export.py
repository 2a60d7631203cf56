"""Turn a trained network into a model: its encoder in int8 ONNX, and its head in NumPy."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy

import onnx
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.models.card import Card
from geodamage.models.folder import Model
from geodamage.models.networks.base import Encoding, Network
from geodamage.models.networks.loading import head_of
from geodamage.training.data.sample import Sample
from geodamage.training.quantising import Feed, quantised

RANGE_SAMPLES = 64
# Of the windows, those that a ResNet stem's ranges hold whole: its rare peaks would waste them.
WHOLE_SHARE = 0.95
WEIGHT_STEPS = 64  # on each side of 0, in the 7 bits that the quantiser uses


class _Exported(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = deepcopy(network)
        if self.network.stem:
            self.network.stem.add_module("conv1", _FoldedConv(self.network.stem.conv1))

    def forward(self, windows: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
        encoding: Encoding = self.network(windows, masks)
        return encoding.outputs


class _FoldedConv(nn.Module):
    """ResNet's first convolution, as a 4 x 4 one over squares of 2 x 2 pixels.

    The result is the same, but int8 kernels are several times quicker on 12 channels than on 3.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = F.pad(conv.weight.detach(), (1, 0, 1, 0)).view(-1, 3, 4, 2, 4, 2)
        self.weight = nn.Parameter(weight.permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous())

    def forward(self, images: Tensor) -> Tensor:
        half = images.shape[-1] // 2
        squares = images.permute(0, 2, 3, 1).reshape(half, 2, half, 6).transpose(1, 2)
        folded = squares.reshape(1, half, half, 12).permute(0, 3, 1, 2)
        return F.conv2d(F.pad(folded, (2, 1, 2, 1)), self.weight)


def export(network: Network, card: Card, samples: Sequence[Sample]) -> Model:
    """Package the network. The samples set the ranges of its int8 activations."""
    network = network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if network.stem:
        round_weights(network.stem)
    feeds: list[Feed] = [{"windows": one.window[None], "masks": one.masks[None]} for one in samples]
    with _quiet():
        int8 = quantised(_graph(network, samples[0]), feeds, WHOLE_SHARE if network.stem else 1)
    return Model(card, head_of(network), int8, _encoder_weights(network))


def _encoder_weights(network: Network) -> bytes:
    """Half precision halves the file. Normalisation statistics can be too large or small for it."""
    state = {
        name: (values.half() if values.ndim > 1 else values).contiguous()
        for name, values in network.state_dict().items()
        if not name.startswith("head.")
    }
    return save(state)


@torch.no_grad()
def round_weights(trunk: nn.Module) -> None:
    """Put the weights on the grid of int8, so that torch and ONNX run the same network.

    The rounding of the activations is then nearly all the difference between the two.
    """
    for layer in trunk.modules():
        if isinstance(layer, nn.Conv2d):
            step = layer.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / WEIGHT_STEPS
            layer.weight.copy_((layer.weight / step).round() * step)


def _graph(network: Network, sample: Sample) -> onnx.ModelProto:
    """Return the encoder in float, for one window with any number of tiles."""
    masks = torch.tensor(sample.masks[:1]).repeat(1, 3, 1, 1)  # a size of 1 would be fixed
    program = torch.onnx.export(
        _Exported(network).eval(),
        (torch.tensor(sample.window[None]), masks),
        input_names=["windows", "masks"],
        dynamic_shapes=(None, {1: torch.export.Dim.DYNAMIC}),
        opset_version=20,
        verbose=False,
    )
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    _strip_notes(graph)
    return graph


def _strip_notes(graph: onnx.ModelProto) -> None:
    """Drop the exporter's stack traces, which name folders on the machine that trained."""
    body = graph.graph
    for part in (body, *body.node, *body.value_info, *body.input, *body.output, *body.initializer):
        part.ClearField("metadata_props")


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and quantiser log advice for their own developers."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            yield
    finally:
        logging.disable(logging.NOTSET)
