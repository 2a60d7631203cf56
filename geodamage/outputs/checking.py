"""What every output says of the headline figure and of the check by a sample, in the same words."""

import json
from dataclasses import asdict

from geodamage.damage.damage_map import FEWEST_ANSWERS, About, DamageMap, Estimate
from geodamage.labels.log import SAMPLE
from geodamage.outputs.rendering import area, counted, number, percent
from geodamage.validation.headline import SITES, Headline, checked_headline

FEWEST_SEEN = 5  # collapses, for the share of them that was marked to mean something


def count(headline: Headline) -> str:
    """Give the one figure, never without its interval or the word "unchecked"."""
    if headline.count is None:
        return ""
    if headline.interval_95:
        low, high = map(number, headline.interval_95)
        found = f"an estimated {counted(headline.count, 'building')} collapsed"
        if not headline.count:  # a sample that finds none does not show that there are none
            found = "the sample held no collapsed building, but the town may"
        return f"Checked: {found} (95% interval {low} to {high})."
    status = "With an analyst's corrections," if headline.corrected else "Unchecked:"
    if headline.unit == SITES:
        return f"{status} the map shows a likely collapse at {counted(headline.count, 'site')}."
    return f"{status} the map shows {counted(headline.count, 'building')} as collapsed."


def scope(headline: Headline) -> str:
    """Say what ground the figure stands for."""
    if headline.count is None:
        return ""
    seen = f"the {area(headline.seen_km2 * 1e6)} seen"
    if headline.footprints is None:
        return f"This counts collapses visible from above, in {seen}."
    footprints = counted(headline.footprints, "footprint")
    span = percent(headline.span_km2 / headline.seen_km2) if headline.seen_km2 else "none"
    return (
        f"This counts collapses visible from above, and only among the {footprints} that could "
        f"be judged, which span {span} of {seen}."
    )


def left_out(estimate: Estimate) -> str:
    """Say what the map has beyond the ground that was sampled."""
    parts = [area(estimate.unseen_km2 * 1e6)] if estimate.unseen_km2 else []
    if estimate.unseen_footprints:
        parts.append(counted(estimate.unseen_footprints, "footprint"))
    if not parts:
        return ""
    return f" It leaves out {' and '.join(parts)} not seen when the sample was drawn."


def basis(estimate: Estimate) -> str:
    """Say which answers the count rests on, and what its interval allows for."""
    text = f"It rests on {number(estimate.answers)} of the {number(estimate.asked)} questions drawn"
    if estimate.cannot_tell:
        text += f", of which {number(estimate.cannot_tell)} were passed over or could not be told"
    if estimate.confirmed:
        text += f". People have confirmed {counted(estimate.confirmed, 'collapse')}"
    if estimate.disputed:
        text += f". The interval spans both sides of {counted(estimate.disputed, 'disagreement')}"
    if estimate.allows_for_mistakes:
        opinions = counted(estimate.second_opinions, "second opinion")
        return f"{text}. The interval allows for mistaken answers, as {opinions} measure them."
    other = "Otherwise it" if estimate.disputed else "The interval"
    return f"{text}. {other} is of sampling error alone, and allows for no mistaken answer."


def performance(estimate: Estimate) -> str:
    """Say how the map did."""
    the_map = "the map, as it then was," if estimate.map_changed else "the map"
    if estimate.recall is None or estimate.collapses_seen < FEWEST_SEEN:
        seen = counted(estimate.collapses_seen, "collapse")
        text = f"You saw {seen}, too few to say what share {the_map} had marked."
    else:
        text = f"Of the collapses you saw, {the_map} had marked {in_ten(estimate.recall)}."
    text += f" In all, it may have missed up to {number(estimate.most_missed)}."
    if estimate.precision is not None:
        text += f" Of the outlines that it had marked, {in_ten(estimate.precision)} held one."
    return text


def in_ten(share: float) -> str:
    """Write a share as roughly as a sample knows it.

    >>> in_ten(0.68), in_ten(0.02), in_ten(1)
    ('about 7 in 10', 'fewer than 1 in 10', 'more than 9 in 10')
    """
    tenths = round(10 * share)
    return {0: "fewer than 1 in 10", 10: "more than 9 in 10"}.get(tenths, f"about {tenths} in 10")


def of_map(headline: Headline, estimate: Estimate | None) -> dict[str, str]:
    """Return the sentences by topic. The last two are "" until a sample is answered."""
    return {
        "count": count(headline),
        "scope": scope(headline),
        "basis": basis(estimate) + left_out(estimate) if estimate else "",
        "performance": performance(estimate) if estimate else "",
    }


def _of_estimate(estimate: Estimate) -> dict[str, str]:
    return of_map(checked_headline(estimate), estimate)


def estimate_json(about: About, estimate: Estimate) -> bytes:
    """Return `estimate.json`: the figures, and the same in words."""
    words = {"in_words": _of_estimate(estimate), "image": about.provenance}
    return json.dumps(asdict(estimate) | words, indent=2).encode()


def columns(estimate: Estimate | None) -> dict[str, object]:
    """Return what `summary.csv` says of the whole map, beside each district's own count."""
    if estimate is None:
        return {}
    low, high = estimate.interval_95
    return {
        "whole_map_collapsed": estimate.collapsed_buildings,
        "whole_map_low": low,
        "whole_map_high": high,
        "whole_map_in_words": " ".join(_of_estimate(estimate).values()),
    }


def unfinished(damage_map: DamageMap) -> str:
    """Say why the answers to a sample give no count, if they give none."""
    questions = damage_map.questions
    if questions is None or damage_map.estimate:
        return ""
    answered = questions[questions.collapsed.notna() & (questions.purpose == SAMPLE)]
    if answers := answered.current.sum():
        return (
            f"{counted(answers, 'answer')} so far, but a count takes {FEWEST_ANSWERS} that could "
            "be told, from the top of one sample. Take in every share, or run review for what "
            "is open."
        )
    if len(answered):
        return "The last sample was of other imagery, ground or footprints. Run review for a count."
    return ""
