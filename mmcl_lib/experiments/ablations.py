"""The ablations as notebook 08 runs them: the arms, the pilot, and the record of their results."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from mmcl_lib.elm.search import HeadSettings
from mmcl_lib.experiments import records
from mmcl_lib.experiments.arms import METHODS, Arm, Stage
from mmcl_lib.experiments.data import is_stand_in
from mmcl_lib.experiments.notebook import Run, say
from mmcl_lib.experiments.sweeps import Result, load_parts, sweep
from mmcl_lib.graph import CONVS, ENCODERS, Architecture, GraphEncoder
from mmcl_lib.mmcl.objective import MMCLSettings
from mmcl_lib.training.schedule import Schedule

FACE_SETS = ("utkface", "lap2016", "morph2", "adience")


@dataclass(frozen=True)
class Scale:
    """Results are compared only when all of this is the same."""

    dataset: str = "utkface"
    encoder: str = "mmcl_vig_tiny"
    batch_size: int = 256
    pass_size: int = 512
    weight_decay: float = 0.05
    warmup: float = 0.1
    queue_size: int = 4096
    pretrain_steps: int = 300
    finetune_steps: int = 100
    finetune_rate: float = 3e-3
    few_labels: int | None = 1000
    supervised_steps: int = 300  # of the layers that are trained on labels alone
    stem_encoder: str = "mmcl_resnet18"  # from here on: the arms that start from a pretrained stem
    stem_pretrain_steps: int = 150
    stem_finetune_steps: int = 100
    head_steps: int = 300
    widths: tuple[int, ...] = (500, 1000, 2000)
    lambdas: tuple[float, ...] = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


@dataclass(frozen=True)
class Ablations:
    scale: Scale
    rerun: tuple[str, ...] = ()
    seeds: int = 3
    pilot: bool = False
    pilot_steps: int = 150
    rates: tuple[float, ...] = (5e-4, 2e-3, 8e-3)  # what the pilot tries; a single rate needs no pilot
    parallel: int = 1
    workers: int = 0
    max_minutes: float | None = None


SMOKE = Scale(
    batch_size=8,
    pretrain_steps=2,
    finetune_steps=2,
    supervised_steps=2,
    stem_encoder="mmcl_vig_tiny",
    stem_pretrain_steps=2,
    stem_finetune_steps=2,
    head_steps=2,
    widths=(20,),
    lambdas=(0.1,),
)
PAPER = Scale(
    dataset="imagenet",  # the paper's, down to `lambdas`
    encoder="mmcl_vig_s",
    batch_size=1024,
    weight_decay=0.01,
    warmup=50 / 800,
    pretrain_steps=800 * 1251,  # an epoch of ImageNet is 1,251 steps
    widths=HeadSettings().widths,
    lambdas=HeadSettings().lambdas,
    pass_size=64,  # ours, from here on
    queue_size=65_536,
    finetune_steps=100 * 1251,
    few_labels=None,
    supervised_steps=300 * 1251,
    head_steps=5000,
)
PROFILES = {
    "smoke": Ablations(SMOKE, rerun=("MMCL", "MMCL, strong views"), seeds=1, pilot_steps=2),
    "cpu": Ablations(Scale()),
    "gpu": Ablations(Scale(), rerun=("all",), parallel=8),
    "paper": Ablations(PAPER, rerun=("all",), rates=(1.5e-4 * 1024 / 256,), workers=8),
}


def plan_arms(settings: Ablations, rates: Mapping[str, float]) -> dict[str, Arm]:
    """Every arm by its name, the slowest first. Two names for the same settings cost one run."""
    scale, small, stem = (
        settings.scale,
        ENCODERS[settings.scale.encoder],
        ENCODERS[settings.scale.stem_encoder],
    )
    schedule = Schedule(
        pass_size=scale.pass_size,
        weight_decay=scale.weight_decay,
        warmup=scale.warmup,
        workers=settings.workers,
        checkpoint_minutes=15,
    )

    def stage(steps: int, rate: float | None, batch_size: int = scale.batch_size) -> Stage:
        return Stage(steps, replace(schedule, learning_rate=rate, batch_size=batch_size))

    def from_stem(pretrain_steps: int, steps: int, dataset: str = "utkface", **options: Any) -> Arm:
        batch_size = min(scale.batch_size, 128)
        pretraining = stage(pretrain_steps, None, batch_size) if pretrain_steps else None
        return Arm(dataset, stem, pretraining, stage(steps, 1e-3, batch_size), **options)

    def mmcl(one_seed: bool = False, **changes: Any) -> Arm:
        return replace(methods["MMCL"], mmcl=replace(published, **changes), one_seed=one_seed)

    def labels_only(steps: int, **changes: Any) -> Arm:
        return replace(untrained, finetuning=stage(steps, scale.finetune_rate), probe=False, **changes)

    published = MMCLSettings(mask_ratio=0.5, drop_ratio=0.2, queue_size=scale.queue_size)
    finetuning = stage(scale.finetune_steps, scale.finetune_rate)
    untrained = Arm(scale.dataset, small, None, finetuning, mmcl=published, labels=scale.few_labels)
    methods = {
        name: replace(untrained, method=name, pretraining=stage(scale.pretrain_steps, rates[name]))
        for name in METHODS
    }
    grid = HeadSettings(scale.widths, scale.lambdas)
    few: dict[str, Any] = {"images": 3300, "labels": 300}
    first, second = scale.stem_pretrain_steps, scale.stem_finetune_steps
    return {
        **{
            f"heads, {name}": from_stem(0, scale.head_steps, name, probe=False, heads=grid)
            for name in FACE_SETS
        },
        **methods,
        "no mask, no drop": mmcl(mask_ratio=0, drop_ratio=0),
        "drop only": mmcl(mask_ratio=0),
        "mask only": mmcl(drop_ratio=0),
        "contrastive only": mmcl(mu=0),
        "reconstruction only": mmcl(mu=1),
        "feature targets": mmcl(reconstruct="features"),
        # Of Figure 8's points, only those that a claim or a default rests on get every seed.
        **{f"mask {ratio}": mmcl(ratio == 0.9, mask_ratio=ratio) for ratio in (0.25, 0.75, 0.9)},
        **{f"drop {ratio}": mmcl(ratio != 0.6, drop_ratio=ratio) for ratio in (0.1, 0.4, 0.6)},
        "stem, MMCL": from_stem(first, second, **few),
        "stem, longer on labels": from_stem(0, first + second, probe=False, **few),
        **{
            f"layer {conv}": labels_only(
                scale.supervised_steps, architecture=same_size(small, conv), labels=None
            )
            for conv in CONVS
        },
        "longer on labels": labels_only(scale.pretrain_steps + scale.finetune_steps),
        "no pretraining": untrained,
        "stem alone": from_stem(0, second, **few),
    }


def same_size(architecture: Architecture, conv: str) -> Architecture:
    """The architecture with another layer, narrowed until it has about as many weights."""
    other = replace(architecture, conv=conv)
    wanted, actual = (sum(p.numel() for p in GraphEncoder(a).parameters()) for a in (architecture, other))
    return replace(other, width=4 * round(architecture.width * (wanted / actual) ** 0.5 / 4))


@dataclass(frozen=True)
class Study:
    """Runs that may be compared with one another."""

    runs: list[Result]
    settings: dict[str, Any]
    stand_in: bool = False

    def scores(self) -> pd.DataFrame:
        """A row for each arm and seed, and a column for each measure."""
        index = pd.MultiIndex.from_tuples([(r["arm"], r["seed"]) for r in self.runs], names=["arm", "seed"])
        return pd.DataFrame([run["scores"] for run in self.runs], index)

    def first_run(self, arm: str) -> Result:
        return next(run for run in self.runs if run["arm"] == arm)

    def unit(self, arm: str) -> str:
        return "top-1 error (%)" if self.first_run(arm)["dataset"] == "imagenet" else "MAE (years)"

    def cost(self) -> str:
        if self.stand_in or not self.runs:
            return "Nothing has been measured on real faces yet."
        runs = (
            pd.DataFrame(self.runs).groupby(["hardware", "parallel", "commit"]).seconds.agg(["size", "sum"])
        )
        return " ".join(
            f"{count} runs took {seconds / 60:.0f} worker-minutes, {parallel} at a time, on {hardware} "
            f"(commit {commit})."
            for (hardware, parallel, commit), count, seconds in runs.itertuples()
        )


def record_name(run: Run[Ablations]) -> str:
    dataset = run.settings.scale.dataset
    return "ablations" if dataset == "utkface" else f"ablations_{dataset}"


def pilot(run: Run[Ablations]) -> Study:
    """Each method at each rate, scored on the tuning faces: run with `pilot` on, and else as recorded."""
    settings, name = run.settings, f"{record_name(run)}_pilot"
    if not settings.pilot:
        return _recorded(name)
    short = replace(settings, scale=replace(settings.scale, pretrain_steps=settings.pilot_steps))
    plans = {rate: plan_arms(short, dict.fromkeys(METHODS, rate)) for rate in settings.rates}
    arms = {f"{m} at {rate}": replace(plans[rate][m], scored_on="tune") for m in METHODS for rate in plans}
    study = _run(run, arms, [run.seed], asdict(short.scale))
    if run.record and not study.stand_in:
        records.write(name, {"results": asdict(study)})
    return study


def pilot_errors(trials: Study) -> pd.DataFrame:
    """Methods × rates: the mean of the probe's and the fine-tuned error, so that neither kind is favoured."""
    errors = {
        tuple(run["arm"].split(" at ")): (run["scores"]["probe"] + run["scores"]["fine-tuned"]) / 2
        for run in trials.runs
    }
    return pd.Series(errors).unstack().rename(columns=float).sort_index(axis=1) if errors else pd.DataFrame()


def best_rates(trials: Study, grid: tuple[float, ...]) -> dict[str, float]:
    """Each method's best rate in the pilot. Without a pilot, all get the middle of the grid."""
    rates = dict.fromkeys(METHODS, grid[len(grid) // 2])
    return rates | pilot_errors(trials).idxmin(axis=1).to_dict() if trials.runs and len(grid) > 1 else rates


def results(run: Run[Ablations], arms: Mapping[str, Arm], rates: Mapping[str, float]) -> Study:
    """The arms named in `rerun`, made here, with the record's others if those were made at the same scale."""
    recorded, rerun = _recorded(record_name(run)), run.settings.rerun
    if unknown := set(rerun) - {"all", *arms}:
        raise ValueError(f"rerun names no arm in {sorted(unknown)}. Choose all, or from {list(arms)}.")
    if not rerun:
        say("**Nothing was trained here: all results below are drawn from the committed record.**")
        return recorded
    settings = json.loads(json.dumps(asdict(run.settings.scale) | {"rates": rates}))
    comparable = settings == recorded.settings
    if run.record and recorded.runs and not comparable and "all" not in rerun:
        raise ValueError(f"The record was made with {recorded.settings}. Use those settings, or rerun all.")
    chosen = {name: arm for name, arm in arms.items() if "all" in rerun or name in rerun}
    fresh = _run(run, chosen, list(range(run.seed, run.seed + run.settings.seeds)), settings)
    if fresh.stand_in and recorded.runs:
        say(
            "**Runs on stand-in faces are set aside: all results below are drawn from the committed record.**"
        )
        return recorded
    remade = {(result["arm"], result["seed"]) for result in fresh.runs}
    kept = [
        result for result in recorded.runs if comparable and (result["arm"], result["seed"]) not in remade
    ]
    say(
        f"**The results below: {len(fresh.runs)} runs made here, and {len(kept)} from the committed record.**"
    )
    return replace(fresh, runs=kept + fresh.runs)


def _run(run: Run[Ablations], arms: Mapping[str, Arm], seeds: list[int], settings: dict[str, Any]) -> Study:
    parts = load_parts(run, arms)
    stand_in = any(is_stand_in(part.train.table) for part in parts.values())
    seeds = seeds[:1] if stand_in else seeds  # drawn faces only test the plumbing
    runs = sweep(arms, parts, seeds, run.folder, run.settings.parallel, run.settings.max_minutes)
    return Study(runs, settings, stand_in)


def _recorded(name: str) -> Study:
    try:
        stored = records.read(name)["results"]
    except FileNotFoundError:
        return Study([], {})
    return Study(stored["runs"], stored["settings"])
