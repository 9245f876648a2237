"""A report's figures and hyperparameters, as TensorBoard events. Nothing here imports torch."""

import time
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from pretrain.folders import replacing
from pretrain.reports.content import HParams, PageFigure, Report, without_folders

# Always the same name, so that a new report's events replace the last one's.
FILE = "events.out.tfevents.report"


def write_events(report: Report, folder: Path) -> None:
    summaries = {".": [_image(report, figure) for figure in report.figures]}
    for place, entry in report.entries.items():
        name = (folder.resolve().name / Path(place)).as_posix()
        summaries.setdefault(place, []).extend(_hyperparameters(entry, name))
    for place, found in summaries.items():
        if found:
            _write(folder / place, found)


def _image(report: Report, figure: PageFigure) -> Summary:
    path = report.path(figure, "png")
    with Image.open(path) as file:
        width, height = file.size
    image = Summary.Image(
        width=width, height=height, colorspace=3, encoded_image_string=path.read_bytes()
    )
    return Summary(value=[Summary.Value(tag=f"report/{figure.name}", image=image)])


def _hyperparameters(entry: HParams, name: str) -> list[Summary]:
    settings = {
        key: without_folders(value) if isinstance(value, str) else value
        for key, value in entry.settings.items()
        if value is not None
    }
    scores = [Summary.Value(tag=tag, simple_value=value) for tag, value in entry.scores.items()]
    return [hparams_pb(settings, trial_id=name), Summary(value=scores)]


def _write(folder: Path, summaries: Sequence[Summary]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    now = time.time()
    with replacing(folder / FILE) as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        for summary in summaries:
            writer.write(Event(wall_time=now, summary=summary).SerializeToString())
