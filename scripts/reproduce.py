"""Run the shipped experiments, and print each as a Markdown table.

Arguments with = go to every experiment, as in: reproduce.py ladder device=cuda data.root=data
An interrupted experiment goes on where it stopped, and a finished one is only read.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import pretrain
from pretrain.config.compose import CONFIGS, key_of
from pretrain.errors import UserError

COMPARISONS = (
    "few_labels",
    "few_labels_fashion",
    "swwae",
    "vincent2010",
    "variations",
    "ladder",
    "depth",
)
# These have no labels to compare on, and report one of the family's own scores.
UNSUPERVISED = {"hinton2006": "squared_error", "vae": "log_likelihood"}
# These run only when named, since they need data.path and data.target.
ON_OWN_DATA = ("socher2011",)


def compare(name: str, overrides: Sequence[str], out: Path) -> pd.DataFrame:
    study = pretrain.compare(experiment=name, overrides=overrides, out=out)
    runs = pd.DataFrame(
        {
            "labels": run.labels,
            "arm": run.arm,
            "score": run.scores.get("error"),
            "seconds": run.seconds,
            "loss": run.curve[-1][1] if run.curve else None,
        }
        for run in study.record.runs
    )
    if name == "depth":
        draw_depth(runs, out)
    summary = study.summary.set_index(["labels", "arm"])
    gains = summary.dropna(subset="ci_low").apply(
        lambda row: f"{row.gain:+.2f} ({row.ci_low:+.2f} to {row.ci_high:+.2f})",
        axis=1,
        result_type="reduce",
    )
    table = over_seeds(runs, ["labels", "arm"]).reindex(summary.index)
    return table.assign(control=summary.control, gain=gains, verdict=summary.verdict)


def repeat(name: str, overrides: Sequence[str], out: Path) -> pd.DataFrame:
    """Run each arm under each seed."""
    recipe = yaml.safe_load((CONFIGS / "experiment" / f"{name}.yaml").read_bytes())
    typed = {key_of(override): override.partition("=")[2] for override in overrides}
    first, count = int(typed.get("seed", 0)), int(typed.get("seeds", recipe["seeds"]))
    rest = [override for override in overrides if key_of(override) not in ("seed", "seeds")]
    runs: list[dict[str, Any]] = []
    for arm in recipe["arms"]:
        for seed in range(first, first + count):
            folder = out / arm / f"seed-{seed}"
            result = pretrain.run(experiment=name, arm=arm, seed=seed, overrides=rest, out=folder)
            score = (result.test or result.validation)[UNSUPERVISED[name]]
            seconds = sum(stage.seconds for stage in result.record.stages)
            runs.append({"arm": arm, "score": score, "seconds": seconds})
    return over_seeds(pd.DataFrame(runs), ["arm"])


def over_seeds(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    groups = runs.groupby(keys, sort=False)
    columns = {
        "mean": groups.score.mean().map("{:.2f}".format),
        "standard deviation": groups.score.std().map("{:.2f}".format, na_action="ignore"),
        "seeds": groups.score.count(),
        "minutes a run": (groups.seconds.mean() / 60).map("{:.2f}".format),
    }
    return pd.DataFrame(columns)


def draw_depth(runs: pd.DataFrame, out: Path) -> None:
    """Arms are named `ACTIVATION DEPTH`, and their controls `none(ACTIVATION DEPTH)`."""
    from matplotlib.figure import Figure

    named = runs.arm.str.extract(r"^(?P<control>none\()?(?P<activation>\w+) (?P<depth>\d)")
    runs = runs.join(named).dropna(subset="depth")
    panels = {
        "Test error (%)": ("score", "mean"),
        "Its standard deviation over seeds (points)": ("score", "std"),
        "Final training loss (nats)": ("loss", "mean"),
    }
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (title, (column, statistic)) in zip(
        figure.subplots(1, 3), panels.items(), strict=True
    ):
        for (activation, pretrained), arm in runs.groupby(["activation", runs.control.isna()]):
            axes.plot(
                arm.groupby("depth")[column].agg(statistic),
                "o-" if pretrained else "s--",
                color="#0072B2" if activation == "relu" else "#D55E00",
                label=f"{activation}, {'pretrained' if pretrained else 'random'}",
            )
        axes.set(
            xlabel="Hidden layers", ylabel=title, yscale="log" if column == "loss" else "linear"
        )
    figure.axes[0].legend(frameon=False)
    figure.savefig(out / "depth.png", dpi=110)


def markdown(table: pd.DataFrame) -> str:
    table = table.reset_index().astype(object).fillna("")
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = (*COMPARISONS, *UNSUPERVISED)
    known = (*default, *ON_OWN_DATA)
    parser.add_argument("words", nargs="*", metavar="NAME", help=f"default: {' '.join(default)}")
    parser.add_argument("--out", type=Path, default=Path("outputs/reproduce"))
    options = parser.parse_intermixed_args(arguments)
    overrides = [word for word in options.words if "=" in word]
    names = [word for word in options.words if "=" not in word] or default
    if unknown := set(names) - set(known):
        parser.error(f"unknown experiment {min(unknown)}; choose from {', '.join(known)}")
    for name in names:
        measure = repeat if name in UNSUPERVISED else compare
        try:
            table = measure(name, overrides, options.out / name)
        except UserError as error:
            sys.exit(f"{name}: {error}")
        print(f"## {name}\n\n{markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
