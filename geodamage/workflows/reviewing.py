"""`review`: draw questions on a finished map, and write the page that asks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.damage.damage_map import FEWEST_ANSWERS, DamageMap
from geodamage.errors import InputError
from geodamage.imagery.pictures import load_pictures, taken
from geodamage.imagery.reader import Imagery
from geodamage.labels.answers import with_answers
from geodamage.labels.corrections import corrected
from geodamage.labels.log import SAMPLE, SQUARE, Log
from geodamage.limits import SAMPLE_SIZE
from geodamage.options import listed
from geodamage.outputs.review_page import Source, review_page
from geodamage.project.folder import PICTURES, Project
from geodamage.validation.sampling import (
    clipped,
    covers,
    draw_sample,
    footprint_frame,
    sample_questions,
    samples_of,
    seen_ground,
    site_questions,
    square_frame,
)
from geodamage.workflows.publishing import publish

PAGE = "review.html"
COARSEST_PICTURE_M = 1.0  # on which a collapse can still be told


@dataclass(frozen=True)
class Review:
    """What `review` asks."""

    damage_map: DamageMap
    page: Path
    sample: int  # questions in the random sample
    sites: int
    answered: int  # of both, by anyone so far


def review(
    folder: str | Path,
    sample: int = 100,
    seed: int | None = None,
    images: Sequence[str] = (),
) -> Review:
    """Write `review.html` and layer `questions`: a random sample, and then the possible sites.

    Args:
        folder: A map's output folder.
        sample: Questions in the random sample. The map's sample is kept, and extended to this.
        seed: Another number than the last draws a new sample.
        images: Where the map's image is, if it has moved or was a URL.

    Example::

        print(review("town", sample=40).page)
    """
    if not FEWEST_ANSWERS <= sample <= SAMPLE_SIZE:
        raise InputError(f"--sample {sample}: give {FEWEST_ANSWERS} to {SAMPLE_SIZE}, such as 100.")
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"--seed {seed}: give a whole number from 0, such as 1.")
    images = listed(images)
    with Project.open(folder) as (project, results):
        imagery = project.imagery(results, images)
        if images and not imagery:
            raise InputError(
                f"{images[0]}: is not the image that this map was made from. Give "
                f"{results.about.image_name}, or run map on the new one."
            )
        after, before = _sources(project, results, imagery)
        history = project.history(results, imagery)
        drawn = _sample(results, history.log, seed)
        drawn = drawn.assign(asked=drawn.asked | (np.arange(len(drawn)) < sample))
        sites = site_questions(corrected(results, history.log, history.register)[0])

        questions = pd.concat([drawn, sites], ignore_index=True)
        asked = with_answers(questions[questions.asked], history.log.labels)
        earlier = history.log.questions.query("asked").question_id.tolist()
        page = review_page(asked, earlier, results.about, after, before)
        given = Log.empty(results.blocks.crs).with_questions(questions)
        shown = publish(project, results, imagery, given, files={PAGE: page.encode()})
    in_sample = int((asked.purpose == SAMPLE).sum())
    return Review(shown, project.path / PAGE, in_sample, len(sites), int(asked.answered.sum()))


def _sample(results: DamageMap, log: Log, seed: int | None) -> gpd.GeoDataFrame:
    """Return the map's latest sample with this seed, or else draw one."""
    of_squares = results.buildings is None
    for known in samples_of(results, log):
        same_frame = (known.subject.iloc[0] == SQUARE) == of_squares and covers(known, results)
        if same_frame and seed in (None, known.seed.iloc[0]):
            return known
    if results.buildings is not None:
        drawn = draw_sample(_checked(footprint_frame(results.buildings), "footprint"), seed or 0)
    else:
        ground = seen_ground(results)
        frame = _checked(square_frame(ground, results), "ground")
        drawn = clipped(draw_sample(frame, seed or 0), ground)
    return sample_questions(drawn, results)


def _checked(frame: gpd.GeoDataFrame, what: str) -> gpd.GeoDataFrame:
    if frame.empty:
        raise InputError(f"damage.gpkg: no {what} was seen, so none can be asked about.")
    return frame


def _sources(
    project: Project, results: DamageMap, imagery: Imagery | None
) -> tuple[Source, Source]:
    """Return what to take the close-ups from, after the earthquake and before it."""
    about = results.about
    pictures = load_pictures(project.kept_file(about, PICTURES))
    if not imagery and not (pictures and pictures[0].pixel_m <= COARSEST_PICTURE_M):
        raise InputError(
            f"{about.image_name}: has moved or changed since the map was made, or was a URL. "
            "Give it with --image, or run map again."
        )
    after = imagery or taken("after", pictures)
    return after, project.earlier_imagery(results) or taken("before", pictures)
