"""Pretrained weights from the Hugging Face hub, for training only. Mapping needs none of this."""

from safetensors.torch import load_file

from geodamage.models.networks.base import Network
from geodamage.models.networks.baselines import Baseline
from geodamage.models.networks.cct import CrossConvTransformer

STEM = "timm/resnet18.a1_in1k"


def load_pretrained(network: Network) -> str | None:
    """Load ImageNet weights where they exist and can be had, and return their name."""
    try:
        if isinstance(network, CrossConvTransformer) and network.stem:
            from huggingface_hub import hf_hub_download

            weights = load_file(hf_hub_download(STEM, "model.safetensors"))
            network.stem.load_state_dict(
                {name: weights[name] for name in network.stem.state_dict()}
            )
            return STEM
        if isinstance(network, Baseline) and network.repository:
            from transformers import AutoModel, logging

            logging.set_verbosity_error()  # it would list the classifier that we leave behind
            logging.disable_progress_bar()
            trained = AutoModel.from_pretrained(
                network.repository, use_safetensors=True, **network.options
            )
            network.backbone.load_state_dict(trained.state_dict())
            return network.repository
    except (ImportError, OSError):  # no extra, or offline: the card and the report then say so
        pass
    return None
