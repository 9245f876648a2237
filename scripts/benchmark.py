"""Time pretrain beside its peers on the same work (pip install ".[benchmark]" for all of them).

Seconds  the median time of training; for a comparison, of the whole command
Ratio    to the first contender of the row
Error    a Fashion-MNIST test image's squared error, in a greedy stack through its lowest block;
         for a comparison, the mean test error in percent
Cold     the first turn's whole command, in a new process
Memory   resident on the host, sampled during that turn and summed over its processes
Of peak  the multiply-adds that the work needs, as a share of what a large matrix product reaches
         in the same time and precision (for a mix, the faster one)

All contenders get torch's usual number of threads, but in a comparison pretrain chooses its own
workers and threads. The status is 1 if a line is flagged.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import images, race, results
from benchmarks.work import Job, Study

# Images and epochs.
SIZES = {
    "cpu": {"dae": (60_000, 1), "vae": (60_000, 2), "rbm": (60_000, 2), "swwae": (5_120, 1)},
    "cuda": {"dae": (60_000, 8), "swwae": (60_000, 3)},
}
# Of pretraining and of fine-tuning.
STUDY_EPOCHS = {"digits": (8, 40), "table": (3, 40)}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, variants = parser.add_argument, ["default", "fp32", "eager"]
    add("--rows", nargs="+", choices=[*SIZES["cpu"], *STUDY_EPOCHS], help="default: all")
    add("--device", choices=list(SIZES), default="cpu")
    add("--variants", nargs="+", choices=variants, default=variants, help="of pretrain")
    add("--repeats", type=int, default=3)
    add("--epochs", type=int, help="of every stage, in place of each row's own")
    add("--limit", type=int, help="the most Fashion-MNIST images to train on")
    add("--seeds", type=int, default=5, help="of a comparison")
    add("--root", type=Path, default=Path("data"), help="holds Fashion-MNIST, or is to receive it")
    add("--table", type=Path, help="a CSV file of numeric columns, for the row `table`")
    add("--target", help="its column of classes")
    add("--json", type=Path, default=Path("outputs/benchmark.json"), help="gets every trial")
    options = parser.parse_args(arguments)

    possible = [*SIZES[options.device], "digits", *["table"] * bool(options.table)]
    options.rows = options.rows or possible
    if bool(options.table) != bool(options.target):
        parser.error("--table and --target go together")
    if impossible := set(options.rows) - set(possible):
        parser.error(f"{min(impossible)} needs --table or --device cpu")
    return options


def prepare_job(family: str, options: argparse.Namespace, threads: int, scratch: Path) -> Job:
    from pretrain.data.readers.named import load_named

    count, epochs = SIZES[options.device][family]
    data, folder = load_named("fashion_mnist", options.root), scratch / "images"
    count = min(count, options.limit or count, len(data.train.rows))
    for part, split, rows in (("train", data.train, count), ("t10k", data.test, images.TEST_ROWS)):
        pixels, labels = split.rows.values[:rows], split.targets[:rows]
        images.write_images(folder, part, np.asarray(pixels), labels.numpy())
    return Job(family, folder, count, options.epochs or epochs, options.device, threads)


def prepare_study(row: str, options: argparse.Namespace) -> Study:
    table = str(options.table.absolute()) if row == "table" else None
    pretraining, finetune = (options.epochs or usual for usual in STUDY_EPOCHS[row])
    return Study(table, options.target, options.device, pretraining, finetune, options.seeds)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    # Here, because each contender's process imports this file, and not all of them need torch.
    import torch

    from benchmarks import machine

    lines, peak_flops = [], partial(machine.peak_flops, options.device)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for row in options.rows:
        print(row, file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            rules = options.variants, options.repeats, Path(scratch)
            if row in STUDY_EPOCHS:
                contenders = race.race_study(prepare_study(row, options), *rules)
                amounts = contenders[0].trials[0]["rows"], contenders[0].trials[0]["multiply_adds"]
                row = f"compare, {options.table.stem if row == 'table' else row}"
            else:
                job = prepare_job(row, options, torch.get_num_threads(), Path(scratch))
                contenders, amounts = race.race_job(job, *rules), (job.rows, job.multiply_adds)
        lines += results.summarise(row, contenders, *amounts, peak_flops)
        peaks = {line["precision"]: peak_flops(line["precision"]) / 1e9 for line in lines}
        record = {"machine": machine.describe(options.device), "peak_gflops": peaks, "lines": lines}
        # After every row, so that a later failure loses nothing.
        options.json.write_text(json.dumps(record, indent=2) + "\n")

    rates = ", ".join(f"{rate:,.0f} GFLOP/s in {name}" for name, rate in peaks.items())
    print(f"{results.markdown(lines)}\n\n{record['machine']}. Matrix products peak at {rates}.")
    return int(any(line["flags"] for line in lines))


if __name__ == "__main__":
    sys.exit(main())
