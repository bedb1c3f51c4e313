"""Takes one job through fxlens, and holds each answer against PyTorch's own instruments."""

import contextlib
import json
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fxlens
from benchmarks.real_jobs.environment import Environment, Failed, finish
from benchmarks.real_jobs.jobs import Job
from fxlens.model import Graph
from fxlens.ops.kinds import kind_of

TOLERANCE = 0.03
_PROGRAMS = Path(__file__).with_name("programs")
_MODEL_IS_BUILT = "model = "
_SECONDS_TO_STALL = 1800
_SECONDS_TO_SETTLE = 30
"""For the other ranks to run into the stalled one."""
_AS_GLOO_RECORDS = {"reduce-scatter": "all-reduce", "c10d.send.default": "send", "c10d.recv_.default": "receive"}


@dataclass(frozen=True)
class Result:
    job: str
    check: str
    truth: str
    answer: str
    passed: bool


class Trial:
    def __init__(self, job: Job, environment: Environment, folder: Path) -> None:
        self._job, self._environment, self._folder = job, environment, folder
        self._program = [*job.program.split(), *job.on_cpu.split()]
        self._peaks: dict[int, int] = {}
        self.results: list[Result] = []

    def run(self, parts: list[str]) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        shutil.copytree(_PROGRAMS, self._folder)
        steps: dict[str, Callable[[], None]] = {"steps": self._record, "fake": self._fake, "hang": self._hang}
        if self._job.prepare:
            self._attempt("inputs", self._prepare)
        for part in parts:
            self._attempt(part, steps[part])

    def _attempt(self, name: str, step: Callable[[], None]) -> None:
        print(f"{self._job.name}: {name}", file=sys.stderr)
        try:
            step()
        except Failed as failure:
            self._add(name, "it runs", str(failure), False)

    def _add(self, check: str, truth: str, answer: str, passed: bool) -> None:
        self.results.append(Result(self._job.name, check, truth, answer, passed))

    def _prepare(self) -> None:
        self._environment.run([self._environment.python, str(self._job.prepare)], self._folder / "inputs.log")

    def _json(self, *words: str) -> Any:
        return json.loads(self._environment.answer(self._folder, *words, "--json"))

    def _launched(self, *words: str) -> list[str]:
        environment, ranks = self._environment, self._job.ranks
        torchrun = [environment.python, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), "--no-python"]
        torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
        return [*(torchrun if ranks > 1 else ()), environment.fxlens, "run", *words]

    def _profile(self, program: list[str], name: str) -> dict[int, int]:
        """Returns the profiler's peak on each sized rank, in processes that do not import fxlens."""
        job, out = self._job, self._folder / name
        out.mkdir()
        with contextlib.ExitStack() as stack:
            running = []
            for rank in job.sized:
                variables = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
                variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(job.ranks))
                variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
                command = [self._environment.python, "profiled.py", name, *program]
                log = out.with_suffix(f".{rank}.log")
                started = self._environment.started(command, log, **(variables if job.ranks > 1 else {}))
                running.append((stack.enter_context(started), log))
            for process, log in running:
                finish(process, log)
        return {rank: int((out / f"peak{rank}").read_text()) for rank in job.sized}

    def _on(self, rank: int) -> str:
        return f", rank {rank}" if len(self._job.sized) > 1 else ""

    def _compare(self, check: str, truth: int, answer: int) -> None:
        error = answer / truth - 1
        self._add(check, f"{truth:,}", f"{answer:,} ({error:+.2%})", abs(error) <= TOLERANCE)

    def _check_healthy(self, name: str, ranks: tuple[int, ...]) -> None:
        report = self._json("check", name)
        alarms = [f"{one['rule']}: {one['message']}" for one in _findings(report) if one["severity"] != "info"]
        alarms += [] if report["complete"] else ["incomplete"]
        self._add(f"`check` of `--{name}`", "healthy", "; ".join(alarms) or "no error or warning", not alarms)
        self._peaks = self._peaks or self._profile(self._program, "profile")
        runs = {run["rank"] or 0: run for run in report["runs"]}
        for rank in ranks:
            self._compare(f"`--{name}` peak{self._on(rank)}", self._peaks[rank], runs[rank]["peak_bytes"])

    def _record(self) -> None:
        job = self._job
        (self._folder / "steps").mkdir()
        # A flight recorder runs to the program's end, so a distributed job is recorded to its end too.
        steps = "2" if job.ranks == 1 else "100"
        command = self._launched("--steps", steps, "-o", "steps", *self._program)
        self._environment.run(command, self._folder / "steps.log")
        self._check_healthy("steps", job.sized)
        if job.ranks > 1:
            self._compare_collectives()
        self._try_plan()

    def _compare_collectives(self) -> None:
        recorded, issued = Counter[object](), Counter[object]()
        for graph in fxlens.load(self._folder / "steps").runs:
            recorded += _in_flight_recorder(graph)
            issued += _in_steps(graph)
        answer = f"{issued.total():,}"
        if recorded != issued:
            answer += f", without {dict(recorded - issued)}, with {dict(issued - recorded)}"
        self._add("collectives of all ranks", f"{recorded.total():,}", answer, bool(recorded) and recorded == issued)

    def _try_plan(self) -> None:
        job = self._job
        files = {rank: f"steps/rank{rank}.fxl" if job.ranks > 1 else "steps" for rank in job.sized}
        plans = {rank: self._json("plan", file, *job.plan.split()) for rank, file in files.items()}
        if job.changed:
            program = [*self._program, *job.changed.split()]
        else:
            lines = (self._folder / self._program[0]).read_text().splitlines()
            built = next(at for at, line in enumerate(lines) if line.startswith(_MODEL_IS_BUILT))
            lines[built + 1 : built + 1] = [f"whole, model = model, {job.root}", *plans[0]["lines"], "model = whole"]
            (self._folder / "changed.py").write_text("\n".join(lines))
            program = ["changed.py", *self._program[1:]]
        for rank, truth in self._profile(program, "changed").items():
            self._compare(f"`plan {job.plan}`{self._on(rank)}", truth, plans[rank]["peak_bytes"])

    def _fake(self) -> None:
        job = self._job
        size = ["--world-size", str(job.ranks)] if job.ranks > 1 else []
        command = [self._environment.fxlens, "run", "--steps", "2", "--fake", *size, "-o", "fake/rank0.fxl"]
        self._environment.run([*command, *job.program.split()], self._folder / "fake.log")
        self._check_healthy("fake", (0,))

    def _hang(self) -> None:
        if (rank := self._job.stalled) is None:
            return
        command, log = self._launched("-o", "hang", "stalled.py", str(rank), *self._program), self._folder / "hang.log"
        deadline, marker = time.monotonic() + _SECONDS_TO_STALL, self._folder / "stalled"
        with self._environment.started(command, log) as process:
            while not marker.exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"rank {rank} never got as far as the planted hang; see {log}.")
                time.sleep(1)
            time.sleep(_SECONDS_TO_SETTLE)
            self._environment.answer(self._folder, "dump", "hang")
            self._check_hang("`fxlens dump`", rank, marker.read_text())
        self._check_hang("SIGTERM", rank, marker.read_text())

    def _check_hang(self, after: str, rank: int, line: str) -> None:
        alarms = [one for one in _findings(self._json("check", "hang")) if one["severity"] != "info"]
        found = [(one["rule"], one.get("ranks"), line in one["message"]) for one in alarms]
        passed = found == [("rank-stalled", [rank], True)]
        said = "; ".join(f"{one['rule']}: {one['message']}" for one in alarms) or "nothing"
        self._add(f"hang, after {after}", f"rank {rank} at {line}", "that rank and line" if passed else said, passed)


def _findings(report: Any) -> list[Any]:
    return [finding for part in (report, *report["graphs"], *report["runs"]) for finding in part.get("findings", ())]


def _in_flight_recorder(graph: Graph) -> Counter[object]:
    recorder = graph.run.recorder if graph.run else None
    operations = [recorder.operations[entry] for entry in recorder.entries] if recorder else []
    return Counter((graph.rank, operation.group, operation.op) for operation in operations)


def _in_steps(graph: Graph) -> Counter[object]:
    found = Counter[object]()
    for node in graph.nodes if graph.run and graph.run.source == "steps" else ():
        if node.execution and node.execution.communication:
            kind = kind_of(node.target).collective or node.target
            found[graph.rank, node.execution.communication.group, _AS_GLOO_RECORDS.get(kind, kind)] += 1
    return found
