"""Keeping the int8 trunk of a model whose cover map was frozen while it was fine-tuned.

An export sets the trunk's ranges from its own samples. That alone moves damage rates, and can
lose small collapses.
"""

from dataclasses import replace

import onnx

from geodamage.models.folder import Model


def with_trunk_of(model: Model, first: Model) -> Model:
    """Return the model with the int8 weights and ranges of the one that it started from."""
    new, old = (onnx.load_from_string(one.onnx) for one in (model, first))
    fresh, kept = _int8_constants(new.graph), _int8_constants(old.graph)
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
    found, waiting = [], [output.name for output in graph.output[1:]]
    while waiting:
        if node := makers.pop(waiting.pop(), None):
            waiting += node.input
            if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                found += [constants[name] for name in node.input if name in constants]
    return found
