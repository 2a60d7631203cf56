"""Running an encoder: on a processor with ONNX Runtime, or on a GPU with torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geodamage.classes import WINDOW_CELLS
from geodamage.errors import GpuError, ModelError
from geodamage.models.folder import Model
from geodamage.models.head import Floats


class Encoded(NamedTuple):
    """An encoder's answer for one window, in the order of its ONNX outputs."""

    vectors: Floats  # (tiles, width)
    cover: Floats | None = None  # (4, 28, 28) probabilities
    # (features, 28, 28), of about unit spread. A model may have none.
    features: Floats = np.zeros((0, WINDOW_CELLS, WINDOW_CELLS), np.float32)
    built: float = 1.0  # an early exit's chance that the window holds any building or ruin


# Takes (224, 224, 3) windows and, for each, its (tiles, 28, 28) masks.
Encoder = Callable[[Sequence[NDArray[np.uint8]], Sequence[Floats]], list[Encoded]]


@contextmanager
def importing_onnx_runtime() -> Iterator[None]:
    """Turn a failed import into an error that names its cure."""
    try:
        yield
    except ImportError as error:
        raise ModelError(
            f"ONNX Runtime cannot be loaded ({error}). On Windows, install Microsoft's Visual C++ "
            "Redistributable, which it needs. Otherwise run: pip install --force-reinstall "
            "onnxruntime"
        ) from error


def cpu_session(graph: bytes, threads: int) -> Any:
    """Load an ONNX graph for a processor."""
    with importing_onnx_runtime():
        import onnxruntime  # only workers pay for loading it

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def onnx_encoder(model: Model, threads: int) -> Encoder:
    """Return an encoder that runs the model's int8 graph."""
    session = cpu_session(model.onnx, threads)

    def encode(windows: Sequence[NDArray[np.uint8]], masks: Sequence[Floats]) -> list[Encoded]:
        # One window a call keeps activations in the processor's cache, and results free of
        # batching.
        encoded = []
        for window, tiles in zip(windows, masks, strict=True):
            outputs = session.run(None, {"windows": window[None], "masks": tiles[None]})
            encoded.append(Encoded(*(output[0] for output in outputs)))
        return encoded

    return encode


def working_gpu(number: int = 0) -> str:
    """Return torch's name for a GPU that has just run a layer. Numbers go round the GPUs."""
    try:
        import torch
    except ModuleNotFoundError as error:
        raise GpuError("torch is not installed, as it comes with the train extra") from error
    if not torch.backends.cuda.is_built():
        raise GpuError("this torch is built without CUDA, and pytorch.org has one with it")
    with _gpu_faults():
        torch.cuda.init()  # its error names the cause, such as an old driver
        device = f"cuda:{number % torch.cuda.device_count()}"
        # A card that is too old for this torch counts as available all the same.
        image = torch.ones(1, 1, 3, 3, device=device)
        torch.conv2d(image, image).item()
    return device


def gpu_encoder(model: Model, number: int) -> Encoder:
    """Return an encoder that runs the float network on a GPU."""
    device = working_gpu(number)
    from geodamage.models.networks import torch_encoder

    with _gpu_faults():
        encoder = torch_encoder(model, device)

    def encode(windows: Sequence[NDArray[np.uint8]], masks: Sequence[Floats]) -> list[Encoded]:
        with _gpu_faults():
            return encoder(windows, masks)

    return encode


@contextmanager
def _gpu_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # as torch reports all of CUDA's, a full memory too
        first_line, *_ = str(error).partition("\n")
        raise GpuError(f'torch says "{first_line}"') from error
