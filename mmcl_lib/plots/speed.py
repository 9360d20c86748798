"""Each feature's speed beside its baseline's."""

import matplotlib.pyplot as plt
import pandas as pd

from mmcl_lib.plots.theme import COLOURS


def plot_races(races: pd.DataFrame, title: str) -> None:
    """`ratio` as a dot, with a bar from `low` to `high`."""
    _, ax = plt.subplots(figsize=(9, 1.2 + 0.4 * len(races)))
    spread = [races.ratio - races.low, races.high - races.ratio]
    ax.errorbar(races.ratio, range(len(races)), xerr=spread, fmt="o", color=COLOURS[0])
    for place, race in enumerate(races.itertuples()):
        ax.annotate(f"{race.ratio:.2f}", (race.high, place), (6, -3), textcoords="offset points", fontsize=8)
    ax.axvline(1, color="0.2", lw=1)
    ax.axvline(2, color=COLOURS[1], lw=1, ls="--", label="twice as fast")
    ax.set_yticks(range(len(races)), races.feature + "\nbeside " + races.baseline, fontsize=8)
    ax.tick_params(which="minor", labelbottom=False)
    ax.set(xscale="log", xlabel="times as fast as the baseline", ylim=(len(races), -1), title=title)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(x=0.1)
    ax.legend()
