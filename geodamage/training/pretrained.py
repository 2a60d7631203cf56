"""Pretrained weights from the Hugging Face hub, for training only. Mapping needs none of this."""

from contextlib import suppress

import numpy as np
import torch
from safetensors.torch import load_file

from geodamage.models.networks.base import Network
from geodamage.models.networks.baselines import Baseline
from geodamage.models.networks.ms_slca_vit import MsSlcaVit
from geodamage.training.data.sample import Sampler
from geodamage.training.narrowing import VIT_TINY, can_narrow, narrow_into

RESNET = "timm/resnet18.a1_in1k"
NARROWING_WINDOWS = 64


def load_pretrained(network: Network, sampler: Sampler) -> str | None:
    """Load ImageNet weights where they exist and can be had, and return their name."""
    loaded = []
    with suppress(ImportError, OSError):  # no extra, or offline: the card and the report say so
        if network.stem:
            weights = _download(RESNET)
            network.stem.load_state_dict(
                {name: weights[name] for name in network.stem.state_dict()}
            )
            loaded.append(RESNET)
        if isinstance(network, MsSlcaVit) and can_narrow(network.settings):
            weights, rng = _download(VIT_TINY), np.random.default_rng(0)
            windows = np.stack([sampler(rng).window for _ in range(NARROWING_WINDOWS)])
            narrow_into(network, weights, torch.tensor(windows))
            loaded.append(VIT_TINY)
        if isinstance(network, Baseline) and network.repository:
            from transformers import AutoModel, logging

            logging.set_verbosity_error()  # it would list the classifier that we leave behind
            logging.disable_progress_bar()
            trained = AutoModel.from_pretrained(
                network.repository, use_safetensors=True, **network.options
            )
            network.backbone.load_state_dict(trained.state_dict())
            loaded.append(network.repository)
    return ", ".join(loaded) or None


def _download(repository: str) -> dict[str, torch.Tensor]:
    from huggingface_hub import hf_hub_download  # an extra

    return load_file(hf_hub_download(repository, "model.safetensors"))
