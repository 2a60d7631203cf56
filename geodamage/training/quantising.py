"""From a float ONNX graph to an int8 one, with as little change to its answers as can be."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import InferenceSession
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

from geodamage.models.encoder import cpu_session
from geodamage.models.head import Floats

Feed = dict[str, NDArray[np.generic]]  # a graph's inputs for one window, by name
# Without VNNI, pairs of products are summed in 16 bits. 7-bit weights cannot overflow that.
WEIGHTS = {"per_channel": True, "reduce_range": True}
FEWEST_CHANNELS = 16  # a narrower convolution gives answers, and costs next to nothing
WIDE = 128  # the inputs and outputs from which a linear layer gains by int8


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

    lows, highs = [], []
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
