"""The [recipe] and [compare] jobs of `geodamage run`."""

from collections.abc import Mapping, Sequence
from typing import Any

from geodamage.outputs.rendering import number
from geodamage.outputs.terminal import progress_bar, say, show_table
from geodamage.toml_file import job_of
from pipelines.remake.comparing import Comparison, compare_models
from pipelines.remake.recipe import Recipe, run_recipe


def run(content: dict[str, Any], path: str) -> None:
    """Run the job in a pipeline file, and print its result."""
    if "recipe" in content:
        _train(job_of(Recipe, "recipe", content, path))
    else:
        _compare(job_of(Comparison, "compare", content, path))


def _train(recipe: Recipe) -> None:
    with progress_bar("Training") as progress:
        run_recipe(recipe, progress)
    say(f"The model is in {recipe.output}.")


def _compare(comparison: Comparison) -> None:
    rows = []
    with progress_bar("Comparing") as progress:
        for row in compare_models(comparison):
            rows.append(row)
            progress(len(rows), len(comparison.datasets) * len(comparison.model))
    _show_comparison(rows)


def _show_comparison(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print a table of models for each dataset."""
    for dataset in dict.fromkeys(row["dataset"] for row in rows):
        cells = [
            (
                row["model"] + "*" * row.get("pretrained", False),
                *(
                    number(row.get(name), 2)
                    for name in ("accuracy", "kappa", "ece", "ece_one_pass")
                ),
                number(row["weights"] / 1e6, 1),
                number(row["multiply_adds"] / 1e9, 2),
                number(row["images_per_s"]),
            )
            for row in rows
            if row["dataset"] == dataset
        ]
        show_table(
            [dataset, "Accuracy", "Kappa", "ECE", "ECE, 1 pass", "M weights", "GMAC", "Images/s"],
            cells,
        )
    say("* started from ImageNet weights")
