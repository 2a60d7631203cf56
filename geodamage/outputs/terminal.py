"""What the commands print."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from geodamage.damage.damage_map import DamageMap
from geodamage.labels.listing import COUNTED, NOT_COUNTED, SWAPPED, UNUSED
from geodamage.labels.rule import DISAGREE
from geodamage.labels.subjects import SUBJECTS
from geodamage.notes import short_list
from geodamage.outputs import accuracy_words, palette, sentences
from geodamage.outputs.checking import unfinished
from geodamage.outputs.rendering import counted, number, percent
from geodamage.outputs.training_words import COVER_FIGURES, effect, untested
from geodamage.project.summary import records, summarise

MOST_DISTRICTS = 10


def say(text: object = "") -> None:
    """Print users' names as they are, never as markup, and whatever the terminal's encoding."""
    console = Console(markup=False, highlight=False, emoji=False)
    with console.capture() as captured:
        console.print(text, soft_wrap=isinstance(text, str))
    console.file.write(captured.get().encode(console.encoding, "replace").decode(console.encoding))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the steps done and the steps in all."""
    console = Console(stderr=True)
    with Progress(
        console=console, refresh_per_second=2, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)
        tenths = set()

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            tenth = (total, 10 * done // max(total, 1))
            if not console.is_terminal and done and tenth not in tenths:
                tenths.add(tenth)  # a log gets a line now and then, in place of a bar
                console.print(f"{label} {done}/{total}", highlight=False)

        yield advance


def show_table(
    header: Sequence[str], rows: Iterable[Iterable[object]], text_columns: int = 1
) -> None:
    """Print a table. Columns after the first `text_columns` hold numbers, and keep to the right."""
    columns = [
        Column(name, justify="left" if i < text_columns else "right", overflow="fold")
        for i, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    say(table)
    say()


def show_facts(facts: Mapping[str, str]) -> None:
    """Print names and facts in two columns."""
    width = max(map(len, facts))
    for name, fact in facts.items():
        say(f"{name:{width}}  {fact}")


def show_map(damage_map: DamageMap, folder: str | Path) -> None:
    """Sum up a map that has just been written."""
    about = damage_map.about
    summary = summarise(damage_map)
    totals = summary.totals
    show_table(
        ["Class", "Blocks"],
        [(swatch.label, number(totals[name])) for name, swatch in palette.SHADES.items()],
    )
    show_table(
        ["District", "Assessed km²", "Of its km²", "Severe", "Moderate", "Collapse sites"],
        map(_district_row, records(damage_map.admin.nlargest(MOST_DISTRICTS, "damaged_m2"))),
    )
    if summary.accuracy:
        show_accuracy(summary.accuracy)
    elif damage_map.reference is not None:
        say("No accuracy: the model learned from every reference block.")
    for sentence in filter(None, sentences.of_map(summary).values()):
        say(sentence)
    say(
        f"{counted(totals['review_blocks'], 'block')} for an analyst to check, "
        f"{number(totals['verified_blocks'])} verified."
    )
    if about.unreadable_m2:
        say(
            f"{number(about.unreadable_m2)} m² of the image was unreadable, and counts as not seen."
        )
    show_reports(damage_map)
    show_labels(damage_map)
    if why := unfinished(damage_map):
        say(why)
    say(f"{about.notice} ({about.provenance})")
    if not (damage_map.estimate or totals["verified_blocks"]):
        say(f"To check the map on a sample, run: geodamage review {folder}")
    say(f"Outputs are in {folder}: open map.html in a browser, or damage.gpkg in QGIS.")


def _district_row(unit: Mapping[str, Any]) -> list[object]:
    areas = number(unit["assessed_km2"], 2), number(unit["unit_km2"], 2)
    sites = "unknown" if unit["collapses"] is None else unit["collapses"]
    return [unit["unit"], *areas, unit["severe"], unit["moderate"], sites]


def show_reports(damage_map: DamageMap) -> None:
    """Say what became of each kind of row in the files of field reports that were given last."""
    if (reports := damage_map.reports) is None:
        return
    labels = damage_map.layers["labels"]
    remarks = labels[labels.status.isin([SWAPPED, COUNTED, NOT_COUNTED])]
    for source, rows in reports[reports.received == reports.received.max()].groupby("source"):
        say(f"{source}, {counted(len(rows), 'field report')}:")
        for outcome, numbers in rows.groupby("outcome").source_row:
            which = short_list([str(row) for row in numbers])
            say(f"  {number(len(numbers))} {outcome} (row {which})")
        for status, count in remarks.status[remarks.source == source].value_counts().items():
            say(f"  Of all its rows: {number(count)} {status}")
    say("Reports can name victims and reporters. They are in damage.gpkg, map.html and any packs.")


def show_labels(damage_map: DamageMap) -> None:
    """List the labels that disagree, and count those that are held back or found no place."""
    conflicts = []
    waiting = 0
    for name, subject in SUBJECTS.items():
        if (layer := damage_map.layers.get(name)) is None:
            continue
        waiting += layer.unconfirmed.notna().sum()
        disputed = layer[layer.review_reason.str.startswith(DISAGREE, na=False)]
        places = disputed.representative_point().to_crs(4326)
        for row, place in zip(records(disputed), places, strict=True):
            known_as = row.get(f"{subject.name}_id") or f"at {place.y:.5f}, {place.x:.5f}"
            conflicts.append(f"  {subject.name} {known_as}: {row['review_reason'].split('; ')[0]}")
    if conflicts:
        say(
            f"{counted(len(conflicts), 'conflict')}, in which the worse label stands. To settle "
            "one, set `verified` and untick `review`."
        )
        say("\n".join(conflicts))
    if waiting:
        say(
            f"{counted(waiting, 'label')} held back, as in doubt and milder than the model. See "
            "`unconfirmed`. Set `verified` to agree, or untick `review` to keep what is shown."
        )
    labels = damage_map.layers["labels"]
    unused = labels[labels.status.isin([*UNUSED, NOT_COUNTED])]
    if damage_map.reports is not None:  # each of those has its own outcome
        unused = unused[~unused.source.isin(damage_map.reports.source.unique())]
    for (source, status), count in unused.groupby(["source", "status"]).size().items():
        say(f"{source}: {counted(count, 'label')} kept but not used, {status}.")


def show_accuracy(found: Mapping[str, Any]) -> None:
    """Print the confusion matrix, and what it means in words."""
    confusion = found["confusion"]
    mapped = list(next(iter(confusion.values())))
    rows = [
        [name, *row.values(), percent(found["producers_accuracy"][name])]
        for name, row in confusion.items()
    ]
    rows.append(["User's", *(percent(found["users_accuracy"].get(name)) for name in mapped), ""])
    show_table(["Reference \\ mapped", *mapped, "Producer's"], rows)
    for sentence in (*accuracy_words.by_class(found), accuracy_words.kappa(found)):
        say(sentence)
    if found["weighted_kappa"] is not None:
        say(
            f"Weighted kappa {number(found['weighted_kappa'], 2)}, severe recall "
            f"{percent(found['severe_recall'])}."
        )
    if coverage := accuracy_words.coverage(found):
        say(coverage)
    if sure := found.get("without_doubtful"):
        say(f"Without the doubtful blocks: kappa {number(sure['kappa'], 2)} on {sure['blocks']}.")
    if learned := found.get("left_out_as_learned"):
        say(f"Left out: {counted(learned, 'block')} that the model learned from.")
    say()


def show_training(found: Mapping[str, Any], folder: Path) -> None:
    """Print a trained model's figures: those of its cover map, its classes, or both."""
    if "cover" in found:
        _show_cover(found["cover"])
    if "classes" in found:
        _show_classes(found)
    else:
        say("No block classes were trained on, as that takes slight and severe samples.")
    say(effect(found))
    say(f"The model and report.html are in {folder}.")


def _show_cover(cover: Mapping[str, Any]) -> None:
    rows = [
        (title, number(cover["before"][name], 3), number(cover["after"][name], 3))
        for name, title in COVER_FIGURES.items()
    ]
    show_table([f"Cover map, on {cover['windows']} test windows", "Before", "After"], rows)
    refused = cover["refused"]
    say(f"The old cover map is kept, as {refused}." if refused else "The new cover map is kept.")


def _show_classes(found: Mapping[str, Any]) -> None:
    if found["rates_denied"]:
        say("Many samples labelled slight look like rubble, so rates will not raise its classes.")
    if why := untested(found):
        say(why)
        return
    columns = (found[name] for name in ("classes", "precision", "recall", "f1", "support"))
    rows = [
        (name, *(number(value, 2) for value in scores), count)
        for name, *scores, count in zip(*columns, strict=True)
    ]
    show_table(["Class", "Precision", "Recall", "F1", "Images"], rows)
    before = ""
    if "accuracy_before" in found:
        before = f" ({percent(found['accuracy_before'])} before training)"
    say(f"Started from {found['started_from']}. On {found['images']} {found['split']} images:")
    say(
        f"accuracy {percent(found['accuracy'])}{before}, kappa {number(found['kappa'], 2)}, ECE "
        f"{number(found['ece'], 3)}."
    )
