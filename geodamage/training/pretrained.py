"""Pretrained weights from the Hugging Face hub, for training only. Mapping needs none of this."""

from safetensors.torch import load_file

from geodamage.models.networks.base import Network

STEM = "timm/resnet18.a1_in1k"


def load_pretrained_stem(network: Network) -> None:
    from huggingface_hub import hf_hub_download  # an extra

    stem = network.get_submodule("stem")
    weights = load_file(hf_hub_download(STEM, "model.safetensors"))
    stem.load_state_dict({name: weights[name] for name in stem.state_dict()})
