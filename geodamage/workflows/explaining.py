"""`explain`: a picture of what a model saw in a block, an image or a whole dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.manifold import TSNE

from geodamage.classes import WINDOW_M
from geodamage.damage.assessment import grade
from geodamage.damage.damage_map import Settings
from geodamage.errors import InputError
from geodamage.files import atomic_write, writing
from geodamage.imagery.opening import is_placed, open_imagery
from geodamage.models.folder import Model, load_model
from geodamage.models.networks import load_network
from geodamage.models.networks.ms_slca_vit import MsSlcaVit
from geodamage.models.runtime import onnx_encoder
from geodamage.options import DEFAULT_MODEL, listed
from geodamage.outputs.charts import dataset_chart, heat_maps
from geodamage.project.folder import Project
from geodamage.project.inputs import check_not_merged
from geodamage.training.class_folders import as_sample, load_image, read_datasets
from geodamage.training.classifier import split_images, vectors
from geodamage.training.explanation import attention_maps, gradient_maps, scale_weights
from geodamage.training.tile_samples import cut_sample

MOST_IMAGES = 600


def explain(
    subject: str | Path,
    output: str | Path,
    block: str | None = None,
    model: str | Path | None = None,
    bands: Sequence[int] | None = None,
    images: Sequence[str] = (),
) -> None:
    """Write a PNG for a block of a map's folder, an image file, or a dataset folder.

    Args:
        subject: The folder or file to explain.
        output: The PNG to write.
        block: With a map's folder, the `block_id` to explain.
        model: A bundled model's name or a model folder. The default is the map's own, or "cct".
        bands: With an image, its red, green and blue bands.
        images: With a map's folder, its image, if that has moved or was a URL.

    Example::

        explain("photo.jpg", "why.png", model="my_model")
    """
    subject = Path(subject)
    if Path(output).suffix.lower() != ".png" or Path(output).resolve() == subject.resolve():
        raise InputError(f"-o {output}: give a new file that ends in .png.")
    if not subject.exists():
        raise InputError(f"{subject}: no such file or folder. Check the path.")
    project = Project.named_by(subject)
    if block or project.geopackage.exists():
        picture = _explain_block(project, block, model, images)
    elif subject.is_dir():
        picture = _explain_dataset(subject, load_model(model or DEFAULT_MODEL))
    else:
        picture = _explain_image(subject, load_model(model or DEFAULT_MODEL), bands)
    with writing(output), atomic_write(Path(output)) as partial:
        partial.write_bytes(picture)


def _explain_block(
    project: Project, block: str | None, model: str | Path | None, images: Sequence[str]
) -> bytes:
    """Explain the tile that had most say in the block's vote."""
    with Project.open(project.path) as (_, damage_map):
        about = damage_map.about
        check_not_merged(about, project.path, "Explain another folder")
        run = project.run(about)
        first = run.model()
        used = first if first.card.name == about.model else load_model(project.model_folder)
        measured = run.measure(damage_map, used.card.cover)  # as any `refit` left it
        imagery = project.imagery(damage_map, listed(images))
    tiles = measured.tiles[measured.tiles.block_id == block]
    if block is None or not tiles.seen_m2.any():
        example = damage_map.blocks.block_id[damage_map.blocks.damaged_m2.idxmax()]
        raise InputError(
            f"{project.path}: give --block the id of a block that was seen, such as {example}."
        )
    if imagery is None:
        raise InputError(
            f"{about.inputs['image']}: has moved or changed since the map was made, or was a URL. "
            "Give it with --image, or run map again."
        )
    voted = grade(measured.of_blocks([block]), used, Settings(**about.settings)).tiles
    tile = voted.loc[tiles.index].sort_values(["weight", "seen_m2"]).iloc[-1]
    image = cut_sample(imagery, tile.window_west, tile.window_north, tile.geometry)
    graded = damage_map.blocks.set_index("block_id").loc[block]
    return _explain_window(
        f"{block} is {graded.damage}, {graded.seen_share:.0%} seen. Its main tile",
        image.convert("RGB"),
        image.getchannel("A"),
        load_model(model) if model else used,
    )


def _explain_image(path: Path, model: Model, bands: Sequence[int] | None) -> bytes:
    """Explain a picture whole, but an orthophoto by one window, at the scale that `map` sees."""
    if not is_placed(str(path)):
        return _explain_window(path.name, *load_image(path), model)
    imagery = open_imagery([path], bands)
    x, y = imagery.outline.representative_point().coords[0]
    image = cut_sample(imagery, x - WINDOW_M / 2, y + WINDOW_M / 2, imagery.outline)
    name = f"The middle {WINDOW_M:.0f} m of {path.name}"
    return _explain_window(name, image.convert("RGB"), image.getchannel("A"), model)


def _explain_window(name: str, window: Image.Image, mask: Image.Image, model: Model) -> bytes:
    if not mask.getbbox():
        raise InputError(f"{name}: shows no ground. Map the image, and explain one of its blocks.")
    network = load_network(model)
    sample = as_sample(window, mask, 0, 1)
    (encoded,) = onnx_encoder(model, 1)([sample.window], [sample.masks])
    chances = model.head(encoded.vectors, model.card.dropout)[0]
    with scale_weights(network) as weights:
        maps = gradient_maps(network, sample, int(chances.argmax()))
    if isinstance(network, MsSlcaVit):
        maps |= attention_maps(network, sample)
    verdict = f"{model.card.classes[chances.argmax()]} ({chances.max():.0%})"
    title = f"{name}: {verdict}, by {model.card.name}"
    by_scale = {scale: float(weight[0]) for scale, weight in weights.items()}
    return heat_maps(title, sample.window, np.asarray(mask) / 255, maps, by_scale)


def _explain_dataset(folder: Path, model: Model) -> bytes:
    table, classes = read_datasets([folder])
    chosen = table.sample(frac=1, random_state=0).head(MOST_IMAGES)
    images = split_images(chosen.assign(split="all"), classes, "all")
    network = load_network(model)
    with scale_weights(network) as weights:
        found = vectors(network, images)
    places = TSNE(perplexity=min(30, len(found) / 3), random_state=0).fit_transform(found)
    return dataset_chart(classes, np.array(images.labels), places, weights)
