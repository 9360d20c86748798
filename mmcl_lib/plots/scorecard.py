"""The scorecard as tables and a figure. `card` has a row for each claim."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mmcl_lib.plots.theme import COLOURS

STYLES = {
    "holds": (COLOURS[2], "o"),
    "does not hold": (COLOURS[3], "X"),
    "not seen at this scale": ("0.5", "s"),
}


def tally(card: pd.DataFrame) -> pd.DataFrame:
    counts = pd.crosstab(card.part, card.verdict)
    return counts.reindex(card.part.unique(), columns=[*STYLES, "not tested"], fill_value=0)


def as_markdown(card: pd.DataFrame, part: str) -> str:
    """One part's table. Scales are long and shared, so they are numbered and listed below it."""
    rows = card[card.part == part]
    numbers, scales = pd.factorize(rows.scale)
    lines = ["| Where | Claim | Published | Ours | Verdict | Scale |", "|---" * 6 + "|"]
    for row, number in zip(rows.itertuples(), numbers + 1, strict=True):
        verdict = f"**{row.verdict}**" if row.verdict.endswith(("holds", "hold")) else row.verdict
        lines.append(f"| {row.source} | {row.claim} | {row.published} | {row.ours} | {verdict} | {number} |")
    return "\n".join([*lines, "", *(f"{number}. {scale}" for number, scale in enumerate(scales, 1))])


def plot_effects(card: pd.DataFrame) -> Figure:
    """The claims that were measured in years of error after fine-tuning, or in points of accuracy."""
    panels = {
        "MMCL-GCN, trained on ages: years of MAE saved": card[
            card.ours.str.endswith("(years)") & ~card.claim.str.contains("probe")
        ],
        "GENet: points of accuracy gained": card[card.ours.str.endswith("points")],
    }
    heights = [len(rows) + 2 for rows in panels.values()]
    figure, axes = plt.subplots(2, figsize=(8.5, 1.2 + 0.21 * sum(heights)), height_ratios=heights)
    for (label, rows), ax in zip(panels.items(), axes, strict=True):
        for place, row in enumerate(rows.itertuples()):
            colour, marker = STYLES[row.verdict]
            middle = (row.low + row.high) / 2
            ax.errorbar(middle, place, xerr=row.high - middle, fmt=marker, color=colour, markersize=5)
        ax.axvline(0, color="0.2", lw=1)
        ax.set_yticks(range(len(rows)), rows.claim.str.removesuffix(" (fine-tuned)"), fontsize=8)
        ax.set(xlabel=f"{label} (95% interval)", ylim=(len(rows), -1))
    keys = [
        Line2D([], [], color=colour, marker=marker, label=name) for name, (colour, marker) in STYLES.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("The papers' claims, measured: right of the line is in the claim's favour")
    return figure
