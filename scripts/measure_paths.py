"""Time what users call besides a comparison, on generated inputs of a small and a large size.

loading     a run that takes one step, so that reading the data is nearly all of it
using       the commands that use a saved run
estimators  the scikit-learn interface
families    every family's own stages, on a dense and on a convolutional network

Commands run in a new process, and their time includes its start. The estimators run in this one.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks import processes, results, samples
from benchmarks.results import Line
from pretrain import estimators
from pretrain.config.compose import CONFIGS

ONE_STEP = ["family=none", "labels=30", "finetune.epochs=1", "net.widths=[8]", "report=false"]
BRIEFLY = ["layerwise.epochs=0.01", "labels=30", "finetune.epochs=1", "report=false"]
COLUMNS = {
    "path": ("Path", "{}"),
    "input": ("Input", "{}"),
    "size": ("Size", "{}"),
    "seconds": ("Seconds", "{:.2f}"),
    "remark": ("Remarks", "{}"),
}


@dataclass
class Inputs:
    """Each is written when it is first asked for."""

    folder: Path
    rows: int
    images: int
    photos: int
    # How many a family trains on, of rows and of images alike.
    trained: int

    @cached_property
    def table(self) -> Path:
        samples.table(self.rows).to_csv(path := self.folder / "table.csv", index=False)
        return path

    @cached_property
    def thumbnails(self) -> Path:
        return samples.write_pictures(self.folder / "thumbnails", self.images, 32)

    def training_keys(self) -> dict[str, list[str]]:
        return {
            f"{self.rows:,} rows of CSV": [f"data.path={self.table}", "data.target=label"],
            f"{self.images:,} JPEGs of 32×32": [f"data.path={self.thumbnails}"],
        }


SIZES = {"small": (1000, 200, 50, 500), "large": (300_000, 20_000, 500, 10_000)}


class Timer:
    def __init__(self, device: str, scratch: Path) -> None:
        self.device, self.scratch = device, scratch

    def new(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch), name)

    def command(self, *arguments: str) -> Line:
        arguments = ("-m", "pretrain", *arguments, f"device={self.device}")
        with processes.memory_samples() as gigabytes:
            seconds = processes.time_python(arguments)
        return {"seconds": seconds, "remark": f"{max(gigabytes):.2f} GB"}

    def run(self, *keys: str) -> tuple[Line, Path]:
        out = self.new("run")
        return self.command("run", *keys, "cache=false", f"out={out}"), out


def loading(inputs: Inputs, timer: Timer, options: argparse.Namespace) -> Iterator[Line]:
    photos = samples.write_pictures(timer.new("photos"), inputs.photos, 640)
    sources = inputs.training_keys()
    sources[f"{inputs.photos:,} JPEGs of 640×640"] = [f"data.path={photos}"]
    # The named sets come in one size each.
    if inputs.rows == SIZES["small"][0]:
        sources["digits"] = ["data=digits"]
    elif options.root:
        sources["fashion_mnist"] = ["data=fashion_mnist", f"data.root={options.root}"]
    for name, keys in sources.items():
        yield {"path": "loading", "input": name} | timer.run(*keys, *ONE_STEP)[0]


def using(inputs: Inputs, timer: Timer, _: argparse.Namespace) -> Iterator[Line]:
    for name, keys in inputs.training_keys().items():
        model = timer.run("family=dae", *keys, *BRIEFLY)[1]
        outs = {"predict": "out.csv", "embed": "out.npy", "outliers": "out.csv"}
        outs["reconstruct"] = "out.csv" if "CSV" in name else "images"
        for verb, out in outs.items():
            line = timer.command(verb, f"model={model}", keys[0], f"out={timer.new(out)}")
            yield {"path": verb, "input": name} | line


def fitting(inputs: Inputs, timer: Timer, _: argparse.Namespace) -> Iterator[Line]:
    frame = samples.table(inputs.rows)
    labels, numbers = frame.pop("label"), frame.select_dtypes("number").to_numpy()
    overrides = [f"device={timer.device}", "cache=false"]

    def timed(method: Callable[..., object], *arguments: object) -> Line:
        began = time.perf_counter()
        method(*arguments)
        return {"seconds": time.perf_counter() - began, "remark": ""}

    for kind, x, y, verb in (
        (estimators.PretrainClassifier, frame, labels, "predict"),
        (estimators.PretrainRegressor, numbers[:, :-1], numbers[:, -1], "predict"),
        (estimators.PretrainTransformer, numbers, None, "transform"),
    ):
        estimator = kind(epochs=0.01, finetune_epochs=0.01, overrides=overrides)
        name = f"{inputs.rows:,} rows, {type(x).__name__}"
        yield {"path": f"{kind.__name__}.fit", "input": name} | timed(estimator.fit, x, y)
        yield {"path": f"{kind.__name__}.{verb}", "input": name} | timed(
            getattr(estimator, verb), x
        )


def families(inputs: Inputs, timer: Timer, options: argparse.Namespace) -> Iterator[Line]:
    table, pictures = timer.new("table.csv"), timer.new("pictures.npz")
    samples.table(inputs.trained).to_csv(table, index=False)
    pixels, labels = samples.pictures(inputs.trained, 32)
    np.savez(pictures, X=pixels, y=labels)
    sources = {
        f"{inputs.trained:,} rows, mlp": [f"data.path={table}", "data.target=label", "net=mlp"],
        f"{inputs.trained:,} images, conv": [f"data.path={pictures}", "net=conv"],
    }
    for family in options.families:
        for name, keys in sources.items():
            try:
                line, out = timer.run(f"family={family}", *keys, "labels=100", "report=false")
            except RuntimeError as error:
                line = {"seconds": np.nan, "remark": str(error).splitlines()[-1]}
            else:
                stages = json.loads((out / "result.json").read_bytes())["seconds"]
                line["remark"] += "".join(f", {stage} {s:.1f} s" for stage, s in stages.items())
            yield {"path": family, "input": name} | line


PATHS = {"loading": loading, "using": using, "estimators": fitting, "families": families}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    shipped = sorted(path.stem for path in (CONFIGS / "family").glob("*.yaml"))
    several = partial(parser.add_argument, nargs="+")
    several("--paths", choices=list(PATHS), default=list(PATHS))
    several("--sizes", choices=list(SIZES), default=list(SIZES))
    several("--families", choices=shipped, default=shipped)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--root", type=Path, help="holds Fashion-MNIST, the large named set")
    options = parser.parse_args()

    print(results.markdown([], COLUMNS))
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            inputs, timer = (
                Inputs(Path(scratch), *SIZES[size]),
                Timer(options.device, Path(scratch)),
            )
            for path in options.paths:
                for line in PATHS[path](inputs, timer, options):
                    print(results.markdown_row(line | {"size": size}, COLUMNS), flush=True)


if __name__ == "__main__":
    main()
