"""Chooses the modules to checkpoint: the least recomputation under a limit, or the lowest peak.

CP-SAT sees the memory only at a few watched moments. Each of its answers is replayed in full, and the moments at which
it is too high are watched next. An optimum that passes the replay is therefore optimal for the whole step.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from planners.memory.runs.holders import pattern_of
from planners.tools.plan.checkpointing import Checkpointer
from planners.tools.plan.step import parents

_MOST_COST = 1 << 36
_NEW_MOMENTS = 6


class Choice(NamedTuple):
    modules: list[str]
    peak_bytes: int
    flops: int
    proven: bool = False
    """The solver has shown that no other choice is better."""


class Solver:
    def __init__(self, checkpointer: Checkpointer) -> None:
        self._names = checkpointer.candidates()
        self._numbers = {name: at for at, name in enumerate(self._names)}
        self._options = [checkpointer.of(name) for name in self._names]
        self._layers = checkpointer.step.layers
        blocks = checkpointer.blocks
        self._recorded = len(blocks)
        owned = [(-1, block) for block in blocks]
        owned += [(at, block) for at, option in enumerate(self._options) for block in option.added]
        self._owner = np.array([owner for owner, _ in owned])
        self._bytes = np.array([block.bytes for _, block in owned], dtype=np.int64)
        self._born = np.array([block.born for _, block in owned], dtype=float)
        self._dies = np.array([block.dies for _, block in owned], dtype=float)
        self._watched: dict[float, _Level] = {}
        self._seen: dict[tuple[int, ...], Choice] = {}
        self._replay([])

    def cheapest(self, limit: int, seconds: float) -> Choice | None:
        """Returns None if no choice was found whose peak is at most `limit`."""
        deadline = time.thread_time() + seconds
        self._try_usual_choices(limit)
        proven = self._search(limit, deadline)
        fitting = [choice for choice in self._seen.values() if choice.peak_bytes <= limit]
        best = min(fitting, key=lambda choice: (choice.flops, len(choice.modules), choice.peak_bytes), default=None)
        return best and best._replace(proven=proven)

    def lowest(self, seconds: float) -> Choice:
        deadline = time.thread_time() + seconds
        self._try_usual_choices(0)
        proven = self._search(None, deadline)
        return min(self._seen.values(), key=lambda choice: (choice.peak_bytes, choice.flops))._replace(proven=proven)

    def _try_usual_choices(self, limit: int) -> None:
        """The first k layers, and the first k of each part of a layer. The answer is never worse than these."""
        groups: dict[str, list[int]] = defaultdict(list)
        layers = set(self._layers)
        for at, name in enumerate(self._names):
            if name in layers:
                groups[""].append(at)
            elif name.rpartition(".")[0] in layers:
                groups[pattern_of(name)].append(at)
        for members in groups.values():
            low, high = 0, len(members)
            if self._replay(members).peak_bytes > limit:
                continue
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self._replay(members[:middle]).peak_bytes > limit else (low, middle)

    def _search(self, limit: int | None, deadline: float) -> bool:
        """Returns whether the search ran to its end. Its answers are in `_seen`."""
        while (seconds := deadline - time.thread_time()) > 0:
            model = cp_model.CpModel()
            chosen = [model.new_bool_var("") for _ in self._names]
            for at, name in enumerate(self._names):
                if around := [chosen[self._numbers[path]] for path in parents(name) if path in self._numbers]:
                    model.add_at_most_one(chosen[at], *around)
            peak = model.new_int_var(0, self._seen[()].peak_bytes if limit is None else limit, "")
            for level in self._watched.values():
                model.add(level.expression(model, chosen) <= peak)
            model.minimize(peak if limit is None else cp_model.LinearExpr.weighted_sum(chosen, self._costs()))
            solver = cp_model.CpSolver()
            solver.parameters.num_workers = 1
            # A busy machine must not give a worse answer. An unproven one needs time left to be replayed.
            solver.parameters.max_deterministic_time = max(seconds / 8, 0.02)
            solver.parameters.catch_sigint_signal = False
            status = solver.solve(model)
            if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
                return bool(status == cp_model.INFEASIBLE)
            answer = [at for at, one in enumerate(chosen) if solver.boolean_value(one)]
            allowed = solver.value(peak) if limit is None else limit
            if self._replay(answer, allowed).peak_bytes <= allowed:
                return bool(status == cp_model.OPTIMAL)
        return False

    def _costs(self) -> list[int]:
        """FLOPs first, and then the number of modules."""
        flops = [option.flops for option in self._options]
        unit = max(math.gcd(*flops), sum(flops) // _MOST_COST, 1)
        return [-(-cost // unit) * (len(flops) + 1) + 1 for cost in flops]

    def _replay(self, chosen: Sequence[int], allowed: int | None = None) -> Choice:
        """Finds a choice's peak. With `allowed`, it watches the worst moment of each stretch that is higher."""
        key = tuple(chosen)
        if key in self._seen and allowed is None:
            return self._seen[key]
        dies = self._dies.copy()
        for at in chosen:
            for block, moment in self._options[at].freed_at.items():
                dies[block] = moment
        for at in chosen:
            for block, moment in self._options[at].kept_until.items():
                dies[block] = max(dies[block], moment)
        present = np.isin(self._owner, [-1, *chosen]) & (self._born < dies)
        times = np.concatenate([dies[present], self._born[present]])
        order = np.argsort(times, kind="stable")
        levels = np.concatenate([-self._bytes[present], self._bytes[present]])[order].cumsum()
        if allowed is not None and len(over := np.flatnonzero(levels > allowed)):
            for stretch in np.array_split(over, min(_NEW_MOMENTS, len(over))):
                moment = float(times[order[stretch[levels[stretch].argmax()]]])
                self._watched[moment] = self._watched.get(moment) or self._level(moment)
        flops = sum(self._options[at].flops for at in chosen)
        self._seen[key] = Choice([self._names[at] for at in chosen], int(levels.max(initial=0)), flops)
        return self._seen[key]

    def _level(self, moment: float) -> "_Level":
        alive = (self._born <= moment) & (moment < self._dies)
        weights = np.zeros(len(self._names) + 1, dtype=np.int64)  # The last entry is that of the owner -1.
        np.add.at(weights, self._owner[alive], self._bytes[alive])
        freeing: dict[int, list[int]] = defaultdict(list)
        keeping: dict[int, list[int]] = defaultdict(list)
        for at, option in enumerate(self._options):
            for block, until in option.freed_at.items():
                if until <= moment and alive[block]:
                    freeing[block].append(at)
            for block, until in option.kept_until.items():
                if self._born[block] <= moment < until:
                    keeping[block].append(at)
        level = _Level(int(weights[-1]), weights[:-1].tolist(), [])
        for block in freeing.keys() | keeping.keys():
            size = int(self._bytes[block])
            if block not in keeping:
                for at in freeing[block]:
                    level.weights[at] -= size
            elif block in freeing or not alive[block]:
                level.shared.append((size, bool(alive[block]), freeing.get(block, []), keeping[block]))
        return level


class _Level(NamedTuple):
    """The bytes alive at one moment, as a function of the choice."""

    fixed: int
    weights: list[int]
    shared: list[tuple[int, bool, list[int], list[int]]]
    """The blocks that several modules decide on: their bytes, whether they are in `fixed`, who frees and who keeps."""

    def expression(self, model: Any, chosen: list[Any]) -> Any:
        total = cp_model.LinearExpr.weighted_sum(chosen, self.weights) + self.fixed
        for size, is_counted, freeing, keeping in self.shared:
            alive = model.new_bool_var("")
            for at in keeping:
                model.add_implication(chosen[at], alive)
            if is_counted:
                model.add_bool_or(alive, *(chosen[at] for at in freeing))
            total += size * (alive - is_counted)
        return total
