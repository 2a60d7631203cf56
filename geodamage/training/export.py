"""Turn a trained network into a model: its encoder in int8 ONNX, and its head in NumPy."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.models.card import Card
from geodamage.models.folder import Model
from geodamage.models.head import Floats
from geodamage.models.networks import head_of
from geodamage.models.networks.base import Encoding, Network
from geodamage.models.runtime import cpu_session, importing_onnx_runtime
from geodamage.training.samples import Sample

with importing_onnx_runtime():
    from onnxruntime import InferenceSession
    from onnxruntime.quantization import (
        CalibrationDataReader,
        QuantType,
        quantize_dynamic,
        quantize_static,
    )

RANGE_SAMPLES = 64
# Of the windows, those that a ResNet stem's ranges hold whole: its rare peaks would waste them.
WHOLE_SHARE = 0.95
WEIGHT_STEPS = 64  # on each side of 0, in the 7 bits that the quantiser uses

Feed = dict[str, NDArray[np.generic]]  # a graph's inputs for one window, by name
# Without VNNI, pairs of products are summed in 16 bits. 7-bit weights cannot overflow that.
WEIGHTS = {"per_channel": True, "reduce_range": True}
FEWEST_CHANNELS = 16  # a narrower convolution gives answers, and costs next to nothing
WIDE = 128  # the inputs and outputs from which a linear layer gains by int8


class _Exported(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = deepcopy(network)
        if self.network.stem:
            self.network.stem.add_module("conv1", FoldedConv(self.network.stem.conv1))

    def forward(self, windows: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
        encoding: Encoding = self.network(windows, masks)
        return encoding.outputs


class FoldedConv(nn.Module):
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
    with quiet():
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
    inputs = {"windows": torch.tensor(sample.window[None]), "masks": masks}
    return onnx_graph(_Exported(network), inputs, (None, {1: torch.export.Dim.DYNAMIC}))


def onnx_graph(
    module: nn.Module, inputs: dict[str, Tensor], dynamic_shapes: Any = None
) -> onnx.ModelProto:
    """Return a module as a float graph, given an example of each input by its name."""
    program = torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        dynamic_shapes=dynamic_shapes,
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
def quiet() -> Iterator[None]:
    """The exporter and quantiser log advice for their own developers."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _Reader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantised(graph: onnx.ModelProto, feeds: Sequence[Feed], whole_share: float) -> bytes:
    """Return the graph in int8. Each range of its trunk holds that share of the windows whole."""
    trunk = _trunk(graph)
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for name, (low, high) in _ranges(graph, trunk, feeds, whole_share).items()
    }
    with TemporaryDirectory() as folder:
        plain, static, both = (Path(folder, f"{step}.onnx") for step in range(3))
        onnx.save(graph, plain)
        quantize_static(
            plain,
            static,
            _Reader(feeds[:1]),  # it insists on a run, though every range is given
            nodes_to_quantize=[node.name for node in trunk],
            activation_type=QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": overrides},
            **WEIGHTS,
        )
        # Wide linear layers are most of a transformer's work. Their ranges are found as they run.
        wide = _wide_linear_nodes(graph) or ["none"]  # an empty list would mean all
        quantize_dynamic(static, both, ["MatMul"], nodes_to_quantize=wide, **WEIGHTS)
        return both.read_bytes()


def _trunk(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the convolutional trunk: every node reached from the first convolution by such layers.

    Attention and what follows it stay in float, and so do the layers that give the answers.
    """
    nodes = graph.graph.node
    shapes = {weight.name: weight.dims for weight in graph.graph.initializer}
    inside = {next(node for node in nodes if node.op_type == "Conv").input[0]}
    trunk = []
    for node in nodes:
        if node.op_type == "Conv" and shapes[node.input[1]][0] < FEWEST_CHANNELS:
            continue
        sources = node.input[: 2 if node.op_type == "Add" else 1]
        if node.op_type in ("Conv", "Relu", "MaxPool", "Add") and inside.issuperset(sources):
            inside.update(node.output)
            trunk.append(node)
    return trunk


def _ranges(
    graph: onnx.ModelProto, trunk: list[onnx.NodeProto], feeds: Sequence[Feed], whole_share: float
) -> dict[str, Floats]:
    """Return the lowest and highest value that matters in each tensor that is stored as bytes."""
    names = [trunk[0].input[0], *(node.output[0] for node in trunk)]
    session = _listening(graph, names)
    # A ReLU is folded into the layer before it, which then takes its range.
    rectified = {node.input[0] for node in trunk if node.op_type == "Relu"}
    sums = [node.input for node in trunk if node.op_type == "Add" and node.output[0] in rectified]

    lows = []
    highs = []
    for feed in feeds:
        tensors = dict(zip(names, session.run(names, feed), strict=True))
        low = {name: tensor.min() for name, tensor in tensors.items()}
        # Once a term has cancelled the other, the ReLU gives 0 however much lower it goes. Leaving
        # that out narrows its range by half.
        for first, second in sums:
            for term, other in ((first, second), (second, first)):
                low[term] = np.maximum(tensors[term], -tensors[other].clip(0)).min()
        lows.append(list(low.values()))
        highs.append([tensor.max() for tensor in tensors.values()])
    ends = np.c_[np.quantile(lows, 1 - whole_share, 0), np.quantile(highs, whole_share, 0)]
    return {name: pair for name, pair in zip(names, ends, strict=True) if name not in rectified}


def _listening(graph: onnx.ModelProto, names: Sequence[str]) -> InferenceSession:
    """Return a session from which these inner tensors can be had."""
    graph = deepcopy(graph)
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return cpu_session(graph.SerializeToString(), threads=1)


def _wide_linear_nodes(graph: onnx.ModelProto) -> list[str]:
    weights = graph.graph.initializer
    wide = {one.name for one in weights if len(one.dims) == 2 and min(one.dims) >= WIDE}
    nodes = graph.graph.node
    return [node.name for node in nodes if node.op_type == "MatMul" and node.input[1] in wide]


def with_trunk_of(model: Model, first: Model) -> Model:
    """Return the model with the int8 weights and ranges of the one that it started from."""
    new, old = (onnx.load_from_string(one.onnx) for one in (model, first))
    fresh = _int8_constants(new.graph)
    kept = _int8_constants(old.graph)
    # Should another version of the exporter wire the trunk differently, the fresh ranges serve.
    if [(c.data_type, c.dims) for c in fresh] != [(c.data_type, c.dims) for c in kept]:
        return model
    for constant, original in zip(fresh, kept, strict=True):
        original.name = constant.name
        constant.CopyFrom(original)
    return replace(model, onnx=new.SerializeToString())


def _int8_constants(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    """List them by walking back from the cover map, as names and order vary between exporters."""
    makers = {output: node for node in graph.node for output in node.output}
    constants = {constant.name: constant for constant in graph.initializer}
    found = []
    waiting = [output.name for output in graph.output[1:]]
    while waiting:
        if node := makers.pop(waiting.pop(), None):
            waiting += node.input
            if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                found += [constants[name] for name in node.input if name in constants]
    return found
