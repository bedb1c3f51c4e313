"""`fxlens fit`."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.model.sizes import format_bytes, parse_size
from fxlens.wording import counted
from planners.memory.runs.profile import RunMemory, finished_steps, run_memory
from planners.tools.fitting import largest_that_fits
from viewer.cli.run import check_output, check_script, count
from viewer.report.runs import swaps_json
from viewer.text.runs import NOT_COUNTED, swap_lines

_HOLE = "{}"
_LINES_OF_OUTPUT = 15
_EXAMPLE = "`fxlens fit --max-peak 80GiB train.py --batch {}`"


class _Trial(NamedTuple):
    graph: Graph
    memory: RunMemory
    file: Path

    @property
    def peak(self) -> int:
        return self.memory.accelerator_peak.bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-peak", required=True, metavar="SIZE", help="the memory that tensors may take, as in 80GiB")
    add("--steps", type=count, default=2, metavar="N", help="how many optimizer steps each fake run takes (default 2)")
    add("--world-size", type=count, metavar="W", help="run as rank 0 of W ranks")
    add("--multiple-of", type=count, default=1, metavar="N", help="try only multiples of N")
    add("--min", type=count, default=1, metavar="N", help="the smallest value to try (default 1)")
    add("--max", type=count, default=1 << 24, metavar="N", help="the largest value to try (default %(default)s)")
    add("-o", "--output", type=Path, metavar="OUT", help="keep the run of the value that was found, as an .fxl file")
    add("--json", action="store_true", help="print JSON")
    add("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`")
    add("program", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG...]", help="{} in an ARG stands for the value")


def run(arguments: argparse.Namespace) -> int:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not any(_HOLE in word for word in program[1:]):
        raise Unreadable("fit", f"name a script, and put {_HOLE} where the value goes, as in {_EXAMPLE}.")
    arguments.max_peak, unit = parse_size(arguments.max_peak, "--max-peak"), arguments.multiple_of
    low, high = -(-arguments.min // unit), arguments.max // unit
    if low > high:
        raise Unreadable("fit", f"no multiple of {unit} lies between --min {arguments.min} and --max {arguments.max}.")
    trials: dict[int, _Trial] = {}
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.is_module:
            check_script(Path(program[0]), arguments.output or Path(folder))
        if arguments.output:
            check_output(arguments.output)

        def peak_of(units: int) -> int:
            value = units * unit
            trial = trials[value] = _try(arguments, program, value, Path(folder))
            verdict = "fits" if trial.peak <= arguments.max_peak else "does not fit"
            print(f"fxlens: {value}: {format_bytes(trial.peak)}, {verdict}", file=sys.stderr)
            return trial.peak

        found = largest_that_fits(peak_of, arguments.max_peak, low, high)
        value = found and found * unit
        if arguments.output:
            arguments.output.write_bytes(trials[value or min(trials)].file.read_bytes())
    print(json.dumps(_json(arguments, value, trials), indent=2) if arguments.json else _text(arguments, value, trials))
    return 1 if value is None else 0


def _try(arguments: argparse.Namespace, program: list[str], value: int, folder: Path) -> _Trial:
    out = folder / str(value)
    out.mkdir()
    mode = f"{'module' if arguments.is_module else 'script'},steps={arguments.steps},fake"
    command = [sys.executable, "-P", "-m", "fxlens.capturing", str(out), f"{mode},ranks={arguments.world_size or ''}"]
    command += [program[0], *(word.replace(_HOLE, str(value)) for word in program[1:])]
    with tempfile.TemporaryFile() as log:  # A pipe would stay open for as long as any process of the script's lives.
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(0)
        output = log.read().decode(errors="replace").splitlines()[-_LINES_OF_OUTPUT:]
    for file in out.glob("*.fxl") if status == 0 else ():
        for graph in fxl.loads(file.read_bytes(), str(file)).runs:
            if graph.run and (memory := run_memory(graph)) and finished_steps(graph.run):
                return _Trial(graph, memory, file)
    print(*output, sep="\n", file=sys.stderr)
    fault = f"failed with status {status}" if status else "finished no optimizer step"
    advice = "--min, --max and --multiple-of say which values it can take"
    raise Unreadable(program[0], f"with {value} for {_HOLE}, the script {fault}. Its last output is above; {advice}.")


def _text(arguments: argparse.Namespace, value: int | None, trials: dict[int, _Trial]) -> str:
    trial, budget = trials[value or min(trials)], format_bytes(arguments.max_peak)
    memory = trial.memory
    need = f"{'at least ' if memory.caveat else ''}{format_bytes(trial.peak)} on {memory.accelerator_peak.device}"
    fits = "may fit" if memory.caveat else "fits"
    if value is None:
        headline = f"Nothing fits in {budget}: {min(trials)} already needs {need}."
    elif above := [tried for tried in trials if tried > value]:
        headline = f"{value} is the largest value that {fits} in {budget}: it needs {need}"
        headline += f", and {min(above)} needs {format_bytes(trials[min(above)].peak)}."
    else:
        headline = f"{value} {fits} in {budget}: it needs {need}. No larger value was tried."
    lines = [f"covers {memory.covers}; {memory.method}; found in {counted(len(trials), 'run')}"]
    if memory.caveat:
        lines.append(f"a lower bound, since {memory.caveat}")
    if value is not None and any(one.peak == trial.peak for tried, one in trials.items() if tried <= value // 2):
        lines.append("warning: a far smaller value gave the same peak, so the script may ignore it or run out of data")
    return "\n  ".join([headline, *lines, *swap_lines(trial.graph), NOT_COUNTED])


def _json(arguments: argparse.Namespace, value: int | None, trials: dict[int, _Trial]) -> dict[str, Any]:
    trial = trials[value or min(trials)]
    return {
        "value": value,
        "max_peak_bytes": arguments.max_peak,
        "peak_bytes": trial.peak,
        "device": trial.memory.accelerator_peak.device,
        "covers": trial.memory.covers,
        "method": trial.memory.method,
        "lower_bound": trial.memory.caveat,
        "swaps": swaps_json(trial.graph),
        "tried": [{"value": tried, "peak_bytes": one.peak} for tried, one in trials.items()],
    }
