"""The questions put to the ablations, each answered by a difference between two arms, paired by seed."""

from typing import NamedTuple

import pandas as pd

from mmcl_lib.experiments.ablations import FACE_SETS, Study
from mmcl_lib.experiments.verdicts import judge

BOTH = ("probe", "fine-tuned")
GRAPH_LAYERS = ("max_relative", "gcn", "gin", "gat")
FOUNDING = "a graph suits faces better than a grid or a sequence"
MIXERS = {"layer attention": FOUNDING, "layer convolution": FOUNDING, "layer none": None}


class Comparison(NamedTuple):
    """The claim that one (arm, measure) is lower than another."""

    source: str
    better: tuple[str, str]
    worse: tuple[str, str]
    published: str | None  # None: our own question
    about: str | None  # the data on which the paper makes the claim

    def wording(self) -> tuple[str, str]:
        """The claim, and what it is measured by or, within one arm, on."""
        (arm, measure), (other_arm, other_measure) = self.better, self.worse
        if arm != other_arm:
            return f"{arm} beats {other_arm}", measure
        return f"{measure} beats {other_measure}".replace("fine-tuned", "the network's own head"), arm


def _arms(
    source: str, better: str, rivals: dict[str, str | None], about: str = "ImageNet", measures: tuple = BOTH
) -> list[Comparison]:
    return [
        Comparison(source, (better, measure), (rival, measure), published, about if published else None)
        for rival, published in rivals.items()
        for measure in measures
    ]


def _heads(dataset: str) -> list[Comparison]:
    arm = f"heads, {dataset}"
    lower = None if dataset == "morph2" else "a lower MAE"  # the paper admits no gain there
    pairs = [
        ("ML-IELM", "MLP", "a lower MAE"),
        ("ML-IELM", "ELM", "a lower MAE"),
        ("ML-IELM", "ML-ELM", lower),
        ("ML-IELM", "ridge", None),
        ("ML-IELM", "fine-tuned", None),
        ("ML-IELM, hard groups", "ML-IELM", "grouping first greatly improves accuracy"),
        ("ML-IELM, soft groups", "ML-IELM", None),
        ("ML-IELM, soft groups", "ML-IELM, hard groups", None),
    ]
    return [Comparison("Figure 9", (arm, a), (arm, b), said, said and "faces") for a, b, said in pairs]


NEITHER = "no mask, no drop"
COMPARISONS = [
    *_arms("Table 4", "mask only", {NEITHER: "top-1 85.1 against 84.5"}),
    *_arms("Table 4", "drop only", {NEITHER: "top-1 84.9 against 84.5"}),
    *_arms("Table 4", "MMCL", {NEITHER: "top-1 85.6 against 84.5; the text says 2 to 6 points more"}),
    *_arms(
        "Table 4", "MMCL", {"mask only": "top-1 85.6 against 85.1", "drop only": "top-1 85.6 against 84.9"}
    ),
    *_arms("Figure 8", "MMCL", {"mask 0.75": "masking 0.25 to 0.5 is best on faces"}, "faces"),
    *_arms("Figure 8", "mask 0.25", {"MMCL": None}),
    *_arms("Figure 8", "MMCL", {"drop 0.6": "dropping 0.15 to 0.2 is best, and much more does harm"}),
    *_arms("Table 5", "MMCL", dict.fromkeys(["contrastive only", "reconstruction only"], "1 to 2.5% better")),
    *_arms("Table 5", "MMCL", {"contrastive only": "loss 8.529 against 8.714"}, measures=("contrastive",)),
    *_arms(
        "Table 5", "MMCL", {"reconstruction only": "loss 0.1349 against 0.1383"}, measures=("reconstruction",)
    ),
    *_arms("Table 5", "MMCL", {"feature targets": None}),
    *_arms("Figure 6", "MMCL", {"MoCo": "a higher top-1", "SimCLR": "a higher top-1"}),
    *_arms(
        "Figure 6", "MMCL", {"MAE-style": "top-1 86.2 against 83.6", "CAE-style": "top-1 86.2 against 83.9"}
    ),
    *_arms(
        "Figure 6", "MMCL", {"no pretraining": None, "longer on labels": None, "MMCL, strong views": None}
    ),
    *(comparison for dataset in FACE_SETS for comparison in _heads(dataset)),
    *(one for layer in GRAPH_LAYERS for one in _arms("Layers", f"layer {layer}", MIXERS, "faces", BOTH[1:])),
    *_arms("Few labels", "stem, MMCL", {"stem alone": None, "stem, longer on labels": None}),
]


def compare(study: Study) -> pd.DataFrame:
    """A row for each comparison with two seeds or more. `difference` is above zero if the claim is right.

    `low` to `high` is its 95% t interval over the seeds. Stand-in faces test nothing.
    """
    scores, rows = study.scores(), []
    for comparison in [] if study.stand_in else COMPARISONS:
        source, better, worse, published, about = comparison
        if not all(arm in scores.index and measure in scores for arm, measure in (better, worse)):
            continue
        pairs = pd.concat([scores.loc[arm][measure] for arm, measure in (better, worse)], axis=1).dropna()
        if len(pairs) < 2:
            continue
        ours, theirs = pairs.to_numpy().T
        interval = judge(theirs - ours, margin=0)
        claim, measure = comparison.wording()
        rows.append(
            {
                "source": source,
                "claim": claim,
                "measure": measure,
                "published": published,
                "about": about,
                "unit": "loss" if better[1] in ("contrastive", "reconstruction") else study.unit(better[0]),
                "better": ours.mean(),
                "worse": theirs.mean(),
                "differences": (theirs - ours).tolist(),
                **{key: interval[key] for key in ("difference", "low", "high", "n")},
                "dataset": study.first_run(better[0])["dataset"],
                "scale": study.first_run(better[0])["scale"],
            }
        )
    return pd.DataFrame(rows)


def mean_scores(study: Study, arms: list[str], measures: list[str]) -> pd.DataFrame | None:
    """Means over the seeds, or nothing where there is no result from real faces."""
    means = study.scores().groupby("arm").mean().reindex(arms, columns=measures).dropna(how="all")
    return None if study.stand_in or means.empty else means.round(3).convert_dtypes()


def told(compared: pd.DataFrame, source: str) -> str:
    """One source's comparisons as a Markdown table."""
    lines = [
        f"| {row.claim} | {row.measure} | {row.published if pd.notna(row.published) else ''} "
        f"| {row.difference:+.3f} | {row.low:+.3f} to {row.high:+.3f} | {row.n} "
        f"| {'yes' if row.low > 0 else 'the opposite' if row.high < 0 else 'not resolved'} |"
        for row in compared.itertuples()
        if row.source == source
    ]
    header = ["| Claim | Measure | The paper | Gain | 95% interval | Seeds | Seen here? |", "|---" * 7 + "|"]
    return "\n".join(header + lines) if lines else "No comparison: that takes two seeds on real faces."
