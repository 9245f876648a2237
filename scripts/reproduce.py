"""Run the shipped experiments, and print each as a Markdown table.

Arguments with = go to every command, as in: reproduce.py ladder device=cuda data.root=data
An interrupted experiment goes on where it stopped, and a finished one is only read.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import yaml
from scipy import stats

from pretrain.config.compose import CONFIGS, key_of
from pretrain.studies.verdict import number

COMPARISONS = ("few_labels", "few_labels_fashion", "swwae", "vincent2010", "ladder", "depth")
# These have no labels to compare on, and report one of the family's own scores.
UNSUPERVISED = {"hinton2006": "squared_error", "vae": "log_likelihood"}


def pretrain(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pretrain", *arguments], check=True, stdout=sys.stderr)


def compare(name: str, overrides: Sequence[str], out: Path) -> pd.DataFrame:
    pretrain("compare", f"experiment={name}", *overrides, f"out={out}")
    runs = pd.read_csv(out / "runs.csv").rename(columns={"error": "score"})
    if name == "depth":
        draw_depth(runs, out)
    summary = pd.read_csv(out / "summary.csv").set_index(["labels", "arm"])
    gains = summary.dropna(subset="ci_low").apply(
        lambda row: f"{row.gain:+.2f} ({row.ci_low:+.2f} to {row.ci_high:+.2f})",
        axis=1,
        result_type="reduce",
    )
    table = over_seeds(runs, ["labels", "arm"]).reindex(summary.index)
    return table.assign(control=summary.control, gain=gains, verdict=summary.verdict)


def repeat(name: str, overrides: Sequence[str], out: Path) -> pd.DataFrame:
    recipe = yaml.safe_load((CONFIGS / "experiment" / f"{name}.yaml").read_bytes())
    typed = {key_of(override): override.partition("=")[2] for override in overrides}
    first, count = int(typed.get("seed", 0)), int(typed.get("seeds", recipe["seeds"]))
    rest = [override for override in overrides if key_of(override) not in ("seed", "seeds")]
    seeds, runs = f"seed=range({first},{first + count})", []
    for arm in recipe["arms"]:
        pretrain("run", "-m", f"experiment={name}", f"arm={arm}", seeds, *rest, f"out={out / arm}")
        for path in (out / arm).glob("*/result.json"):
            result = json.loads(path.read_bytes())
            score = result[typed.get("score_on", "test")][UNSUPERVISED[name]]
            runs.append({"arm": arm, "score": score, "seconds": sum(result["seconds"].values())})
    return over_seeds(pd.DataFrame(runs), ["arm"])


def over_seeds(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    groups = runs.groupby(keys, sort=False)
    seeds = groups.size()
    margin = groups.score.sem() * stats.t.ppf(0.975, seeds - 1)
    columns = {
        "mean": groups.score.mean().map(number),
        "95% interval": margin.map("± {:.2f}".format, na_action="ignore"),
        "seeds": seeds,
        "minutes a run": (groups.seconds.mean() / 60).map("{:.2f}".format),
    }
    return pd.DataFrame(columns)


def draw_depth(runs: pd.DataFrame, out: Path) -> None:
    """Arms are named `ACTIVATION DEPTH`, and their controls `none(ACTIVATION DEPTH)`."""
    from matplotlib.figure import Figure

    named = runs.arm.str.extract(r"^(?P<control>none\()?(?P<activation>\w+) (?P<depth>\d)")
    runs = runs.join(named).dropna(subset="depth")
    curves = [json.loads((out / run / "curves.json").read_bytes()) for run in runs.folder]
    runs = runs.assign(loss=[curve["finetune"][-1]["supervised"] for curve in curves])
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
    known = (*COMPARISONS, *UNSUPERVISED)
    parser.add_argument("words", nargs="*", metavar="NAME", help=f"default: {' '.join(known)}")
    parser.add_argument("--out", type=Path, default=Path("outputs/reproduce"))
    options = parser.parse_intermixed_args(arguments)
    overrides = [word for word in options.words if "=" in word]
    names = [word for word in options.words if "=" not in word] or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown experiment {min(unknown)}; choose from {', '.join(known)}")
    for name in names:
        measure = repeat if name in UNSUPERVISED else compare
        try:
            table = measure(name, overrides, options.out / name)
        except subprocess.CalledProcessError as error:
            # The command has said why.
            sys.exit(error.returncode)
        print(f"## {name}\n\n{markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
