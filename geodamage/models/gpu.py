"""Running an encoder on a GPU, with torch. Whatever goes wrong there is a GpuError."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from geodamage.errors import GpuError
from geodamage.models.encoder import Encoded, Encoder
from geodamage.models.folder import Model
from geodamage.models.head import Floats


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
    from geodamage.models.networks.loading import torch_encoder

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
