"""Turn a trained network into a model: its encoder in int8 ONNX, and its head in NumPy."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime.quantization import (
    CalibrationDataReader,
    CalibrationMethod,
    QuantType,
    quantize_dynamic,
    quantize_static,
)
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.models.card import Card
from geodamage.models.folder import Model
from geodamage.models.networks.base import Encoding, Network
from geodamage.models.networks.cct import CrossConvTransformer
from geodamage.models.networks.loading import head_of
from geodamage.training.data.sample import Sample

RANGE_SAMPLES = 64
WEIGHT_STEPS = 64  # on each side of 0, in the 7 bits that the quantiser uses


class _Exported(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = deepcopy(network)
        if isinstance(self.network, CrossConvTransformer) and self.network.stem:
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


class _Samples(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.feeds = ({"windows": s.window[None], "masks": s.masks[None]} for s in samples)

    def get_next(self) -> object:
        return next(self.feeds, None)


def export(network: Network, card: Card, samples: Sequence[Sample]) -> Model:
    """Package the network. The samples set the ranges of its int8 activations."""
    network = network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if isinstance(network, CrossConvTransformer) and network.stem:
        round_weights(network.stem)
    state = {
        name: value for name, value in network.state_dict().items() if not name.startswith("head.")
    }
    # Half precision halves the file. Normalisation statistics can be too large or small for it.
    weights = save({k: (v.half() if v.ndim > 1 else v).contiguous() for k, v in state.items()})
    return Model(card, head_of(network), _int8(network, samples), weights)


@torch.no_grad()
def round_weights(trunk: nn.Module) -> None:
    """Put the weights on the grid of int8, so that torch and ONNX run the same network.

    Their rounding, and not that of the activations, is most of the difference between the two.
    """
    for layer in trunk.modules():
        if isinstance(layer, nn.Conv2d):
            step = layer.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / WEIGHT_STEPS
            layer.weight.copy_((layer.weight / step).round() * step)


def _int8(network: Network, samples: Sequence[Sample]) -> bytes:
    masks = torch.tensor(samples[0].masks[:1]).repeat(1, 3, 1, 1)
    # In the deep stem, rare peaks would waste the range. A patch embedding has too little spread
    # for percentiles to be safe.
    deep = isinstance(network, CrossConvTransformer) and network.stem
    ranges = CalibrationMethod.Percentile if deep else CalibrationMethod.MinMax
    if deep:  # the stem ignores masks, and a histogram of whole windows' equal areas would fail
        rng = np.random.default_rng(0)
        samples = [s._replace(masks=rng.random(s.masks.shape, np.float32)) for s in samples]
    with TemporaryDirectory() as folder, _quiet():
        plain, quantised, both = (Path(folder, f"{step}.onnx") for step in range(3))
        program = torch.onnx.export(
            _Exported(network).eval(),
            (torch.tensor(samples[0].window[None]), masks),
            input_names=["windows", "masks"],
            dynamic_shapes=(None, {1: torch.export.Dim.DYNAMIC}),
            opset_version=20,
            verbose=False,
        )
        assert program is not None
        graph = program.model_proto
        _strip_notes(graph)
        onnx.save(graph, plain)
        quantize_static(
            plain,
            quantised,
            _Samples(samples),
            nodes_to_quantize=_int8_nodes(graph),
            activation_type=QuantType.QUInt8,
            calibrate_method=ranges,
            per_channel=True,
            # Without VNNI, pairs of products are summed in 16 bits. 7-bit weights cannot overflow
            # that.
            reduce_range=True,
        )
        # Wide linear layers are most of a transformer's work. Their ranges are found as they run.
        quantize_dynamic(
            quantised,
            both,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            nodes_to_quantize=_wide_linear_nodes(graph),
        )
        return both.read_bytes()


def _strip_notes(graph: onnx.ModelProto) -> None:
    """Drop the exporter's stack traces, which name folders on the machine that trained."""
    body = graph.graph
    for part in (body, *body.node, *body.value_info, *body.input, *body.output, *body.initializer):
        part.ClearField("metadata_props")


def _int8_nodes(graph: onnx.ModelProto) -> list[str]:
    """Name the convolutional trunk: every node reached from the first convolution by such layers.

    Attention and what follows it stay in float, where they cost little and int8 would harm them.
    """
    nodes = graph.graph.node
    inside = {next(node for node in nodes if node.op_type == "Conv").input[0]}
    names = []
    for node in nodes:
        sources = node.input[: 2 if node.op_type == "Add" else 1]
        if node.op_type in ("Conv", "Relu", "MaxPool", "Add") and inside.issuperset(sources):
            inside.update(node.output)
            names.append(node.name)
    return names


def _wide_linear_nodes(graph: onnx.ModelProto) -> list[str]:
    wide = {
        weight.name
        for weight in graph.graph.initializer
        if len(weight.dims) == 2 and min(weight.dims) >= 128
    }
    return [
        node.name for node in graph.graph.node if node.op_type == "MatMul" and node.input[1] in wide
    ] or ["none"]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and quantiser log advice for their own developers."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            yield
    finally:
        logging.disable(logging.NOTSET)
