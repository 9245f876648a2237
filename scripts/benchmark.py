"""Time pretrain beside its peers on the same work (pip install ".[benchmark]" for all of them).

Rows
  dae, vae, rbm, swwae   one model, trained on 28×28 images
  digits, table          a whole comparison, scored on held-out rows
  digits-cv, table-cv    the same, cross-validated on 100 labels
  busy                   a default run, alone and beside one busy process

Columns
  Seconds   the median time of training, after a few steps of warm-up;
            for a comparison and for `busy`, of the whole process
  Ratio     how many times as fast as the first contender of the row
  Error     a test image's squared error, for the DAE from a masked image through its lowest
            block; for a comparison, the mean error of all arms in percent
  To error  the time of the shortest training tried that reached the first contender's error,
            and its ratio
  Cold      the first turn's whole time, in a new process
  Memory    resident on the host, sampled during that turn and summed over its processes
  Of peak   the multiply-adds that the work needs, as a share of what a large matrix product
            reaches in the same time and precision (for a mix, the faster one)

In a comparison the peers train the same arms, budgets, seeds, folds and candidates on the same
labelled rows, and for each cross-validated run its model on all the labels. pretrain also
calibrates, judges and saves.

All contenders get torch's usual number of threads, but in a comparison pretrain chooses its own
workers and threads. A peer that is not installed is left out. The status is 1 if a line is flagged.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import images, race, results, studies
from benchmarks.work import Job, Study

# Images and epochs.
SIZES = {
    "cpu": {"dae": (60_000, 1), "vae": (60_000, 2), "rbm": (60_000, 2), "swwae": (5_120, 1)},
    "cuda": {"dae": (60_000, 8), "swwae": (60_000, 3)},
}
# Of pretraining and of fine-tuning.
STUDY_EPOCHS = {"digits": (8, 40), "table": (3, 40)}
# As many as a default run averages.
CANDIDATES = {"digits": 1, "table": 4}
STUDIES = ["digits", "digits-cv", "table", "table-cv"]
FOLDS, FOLD_LABELS = 5, 100


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, variants = parser.add_argument, ["default", "fp32", "eager"]
    add("--rows", nargs="+", choices=[*SIZES["cpu"], *STUDIES, "busy"], help="default: all")
    add("--device", choices=list(SIZES), default="cpu")
    add("--variants", nargs="+", choices=variants, default=["default"], help="of pretrain")
    add("--repeats", type=int, default=1)
    add("--epochs", type=int, help="of every stage, in place of each row's own")
    add("--limit", type=int, help="the most images to train on")
    add("--seeds", type=int, default=5, help="of a comparison")
    add("--candidates", type=int, help="networks averaged in each run, in place of the row's own")
    add("--root", type=Path, default=Path("data"), help="has MNIST-format files, or gets Fashion's")
    add("--table", type=Path, help="a CSV file of numeric columns, for `table` and `table-cv`")
    add("--target", help="its column of classes")
    add("--json", type=Path, default=Path("outputs/benchmark.json"), help="gets every trial")
    options = parser.parse_args(arguments)

    possible = [*SIZES[options.device], "digits", "digits-cv"]
    if options.table:
        possible += ["table", "table-cv"]
    if options.device == "cpu":
        possible.append("busy")
    options.rows = options.rows or possible
    if bool(options.table) != bool(options.target):
        parser.error("--table and --target go together")
    if impossible := set(options.rows) - set(possible):
        parser.error(f"{min(impossible)} needs --table or --device cpu")
    return options


def prepare_job(family: str, options: argparse.Namespace, scratch: Path) -> Job:
    import torch

    count, epochs = SIZES[options.device][family]
    count = images.copy_images(options.root, scratch, min(count, options.limit or count))
    threads = torch.get_num_threads()
    return Job(family, scratch, count, options.epochs or epochs, options.device, threads)


def prepare_study(row: str, options: argparse.Namespace, scratch: Path) -> Study:
    name, _, cross_validated = row.partition("-")
    pretraining, finetune = (options.epochs or usual for usual in STUDY_EPOCHS[name])
    study = Study(
        str(scratch / "study.npz"),
        name == "table",
        options.device,
        pretraining,
        finetune,
        options.seeds,
        options.candidates or CANDIDATES[name],
    )
    if cross_validated:
        study = replace(study, folds=FOLDS, budgets=[FOLD_LABELS])
    studies.write_data(study, options.table, options.target)
    return study


def run_row(row: str, options: argparse.Namespace, scratch: Path) -> list[race.Contender]:
    rules = options.variants, options.repeats, scratch
    if row == "busy":
        return race.race_busy(options.epochs, options.repeats, scratch)
    if row in STUDIES:
        return race.race_study(prepare_study(row, options, scratch), *rules)
    return race.race_job(prepare_job(row, options, scratch), *rules)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    # Here, because each contender's process imports this file, and not all of them need torch.
    from benchmarks import machine

    lines, peak_flops = [], partial(machine.peak_flops, options.device)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    print(results.markdown([]), flush=True)
    for row in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            contenders = run_row(row, options, Path(scratch))
        name = row.replace("table", options.table.stem) if options.table else row
        for line in results.summarise(name, contenders, peak_flops):
            lines.append(line)
            print(results.markdown_row(line), flush=True)
        precisions = {line["precision"] for line in lines if line.get("share_of_peak")}
        peaks = {precision: peak_flops(precision) / 1e9 for precision in sorted(precisions)}
        record = {"machine": machine.describe(options.device), "peak_gflops": peaks, "lines": lines}
        # After every row, so that a later failure loses nothing.
        options.json.write_text(json.dumps(record, indent=2) + "\n")

    print(f"\n{record['machine']}.")
    for precision, rate in peaks.items():
        print(f"Matrix products peak at {rate:,.0f} GFLOP/s in {precision}.")
    return int(any(line["flags"] for line in lines))


if __name__ == "__main__":
    sys.exit(main())
