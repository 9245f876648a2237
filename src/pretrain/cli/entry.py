"""The `pretrain` command. torch is imported only once the settings have been read and checked."""

import argparse
import io
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from pretrain.errors import (
    RunFailed,
    Terminated,
    Unfinished,
    UserError,
    interruption,
    one_line,
    printable,
)

COMMANDS = (
    "compare",
    "run",
    "sweep",
    "report",
    "predict",
    "embed",
    "outliers",
    "reconstruct",
    "sample",
    "export",
)
DESCRIPTION = """\
Does pretraining beat random initialisation on your data?

commands:
  compare      families × label budgets × seeds against the control, with a verdict
  run          train one model; with -m, a grid of them
  sweep        search a model's settings on validation rows
  report       write the report.html of a folder again
  predict      labels or values for new rows
  embed        the codes of new rows
  outliers     how unusual each row is
  reconstruct  denoise rows and fill their blanks
  sample       draw rows from a generative model
  export       write a model as ONNX

examples:
  pretrain compare
  pretrain compare data=mnist families=dae,vae labels=100,1000 seeds=5
  pretrain run family=dae data=mnist net=conv labels=100
  pretrain run data.path=houses.csv data.target=price out=outputs/houses
  pretrain predict model=outputs/houses data.path=new.csv out=predictions.csv
  pretrain run -m family=dae family.noise=0.1,0.3,0.5
  pretrain sweep family=dae labels=100 trials=30

The same command with the same out goes on from where it stopped.
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see pretrain --help")


def build_parser() -> Parser:
    parser = Parser(
        prog="pretrain",
        usage="pretrain COMMAND [options] [key=value ...]",
        description=DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("overrides", nargs="*", default=[], help=argparse.SUPPRESS)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run a grid over a,b,c values"
    )
    parser.add_argument(
        "--cfg", action="store_true", help="print every key and its value, and stop"
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="start from this file, such as a run's config.yaml",
    )
    parser.add_argument(
        "--config-dir",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder with your own family/, net/ or experiment/ YAML files, and modules",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = build_parser().parse_intermixed_args(arguments)
        if options.multirun and options.command != "run":
            raise UserError(f"-m goes with run; {options.command} needs no -m")
        with _terminable():
            from pretrain.cli import commands

            return commands.dispatch(options)
    except Unfinished as error:
        kept = [argument for argument in arguments if not argument.startswith("out=")]
        again = shlex.join(["pretrain", *kept, f"out={error.folder}"])
        return _stop(f"{error.reason}; to go on: {again}", error.status)
    except UserError as error:
        return _stop(one_line(error), 2)
    except (RunFailed, OSError) as error:
        return _stop(one_line(error), 1)
    except KeyboardInterrupt as error:
        return _stop(*interruption(error))


@contextmanager
def _terminable() -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _stop(message: str, status: int) -> int:
    print(f"pretrain: {printable(message)}", file=sys.stderr)
    return status
