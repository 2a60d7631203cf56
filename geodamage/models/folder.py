"""A model is a folder: `card.json`, `weights.safetensors`, `head.safetensors`, `encoder.onnx`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from geodamage.classes import GRADES, PIXEL_M, TILE_CLASSES, WINDOW_PX
from geodamage.errors import ModelError
from geodamage.files import atomic_write
from geodamage.limits import MODEL_BYTES
from geodamage.migrations.settings import upgrade_card
from geodamage.models.card import FORMAT, Calibration, Card, read_card
from geodamage.models.head import Floats, Head
from geodamage.options import DEFAULT_MODEL

BUNDLED = Path(__file__).parent / "bundled"
CARD = "card.json"
WEIGHTS = "weights.safetensors"
HEAD = "head.safetensors"
ENCODER = "encoder.onnx"


@dataclass(frozen=True)
class Model:
    """A model's files in memory, so that it can travel to workers that share no disk."""

    card: Card
    head: Head
    onnx: bytes  # the encoder, for processors
    weights: bytes  # the same encoder, for torch

    @property
    def digest(self) -> str:
        """Identifies the encoder. Models that differ only in their heads share encoded chunks."""
        return hashlib.sha256(self.onnx).hexdigest()[:16]


def bundled_names() -> list[str]:
    """Return the names of the models that come with the package."""
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{CARD}"))


def load_model(name_or_folder: str | Path = DEFAULT_MODEL) -> Model:
    """Return a bundled model by its name, or the model in a folder."""
    names = bundled_names()
    folder = BUNDLED / name_or_folder if name_or_folder in names else Path(name_or_folder)
    if not (folder / CARD).is_file():
        raise ModelError(
            f"{folder}: not a model, as it has no {CARD}. "
            f"Give a folder written by train or refit, or one of: {', '.join(names)}."
        )
    try:
        if any((folder / n).stat().st_size > MODEL_BYTES for n in (CARD, WEIGHTS, HEAD, ENCODER)):
            raise ModelError(
                f"{folder}: a file is over {MODEL_BYTES:,} bytes. Use a smaller model."
            )
        fields = json.loads((folder / CARD).read_bytes())
        if fields["format"] > FORMAT:
            raise ModelError(f"{folder}: made by a later version of geodamage. Upgrade to use it.")
        files = {name: (folder / name).read_bytes() for name in (WEIGHTS, HEAD, ENCODER)}
        if fields.pop("sha256") != _digests(files):
            raise ValueError("its files do not match the card's checksums")
        return Model(
            read_card(upgrade_card(fields)),
            Head(**load(files[HEAD])),
            files[ENCODER],
            files[WEIGHTS],
        )
    except (OSError, ValueError, TypeError, KeyError, SafetensorError) as error:
        raise ModelError(f"{folder}: the model is damaged ({error}). Copy it again.") from error


def load_damage_model(name_or_folder: str | Path = DEFAULT_MODEL) -> Model:
    """Load a model, and refuse it unless it grades on the damage scale."""
    model = load_model(name_or_folder)
    card = model.card
    if not set(GRADES) <= set(card.classes) <= set(TILE_CLASSES):
        raise ModelError(
            f"{name_or_folder}: its classes are {', '.join(card.classes)}, but a map needs "
            f"{', '.join(GRADES)}. Train it on a folder from `geodamage dataset`."
        )
    if (card.input_px, card.pixel_m) != (WINDOW_PX, PIXEL_M):
        raise ModelError(
            f"{name_or_folder}: not made for {WINDOW_PX} pixels of {PIXEL_M} m. Retrain it."
        )
    return model


def scale_steps(classes: Sequence[str]) -> Floats:
    """Return each class's place on the damage scale, from its middle. Other classes have 0.

    >>> scale_steps(["slight", "moderate", "severe", "background"]).tolist()
    [-1.0, 0.0, 1.0, 0.0]
    """
    steps = [GRADES.index(name) - 1 if name in GRADES else 0 for name in classes]
    return np.array(steps, np.float32)


def with_cover(model: Model) -> tuple[Model, ...]:
    """Return the model, followed by the default where it must borrow that one's cover map."""
    return (model,) if model.card.cover else (model, load_model())


def cover_of(model: Model) -> Calibration:
    """Return how to read the cover map that the model draws or borrows."""
    return model.card.cover or cover_of(load_model())


def save_model(model: Model, folder: Path) -> None:
    head = save(
        {name: array.astype("float32", order="C") for name, array in vars(model.head).items()}
    )
    files = {WEIGHTS: model.weights, HEAD: head, ENCODER: model.onnx}
    card = json.dumps(
        asdict(model.card) | {"sha256": _digests(files)}, indent=2, ensure_ascii=False
    )
    for name, content in (files | {CARD: f"{card}\n".encode()}).items():
        with atomic_write(folder / name) as partial:
            partial.write_bytes(content)


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
