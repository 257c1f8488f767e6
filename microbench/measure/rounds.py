"""Shares a measurement's budget among its worker processes, and each one's share among its rounds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random

from microbench.machine import Load
from microbench.measure.supervisor import Bench, Entry
from microbench.measure.timetable import affordable_processes, shuffled_rounds, visit_counts


@dataclass(slots=True)
class Rounds:
    """The first round visits every job and learns its cost. Later ones are planned a process at a time."""

    bench: Bench
    budget_s: float
    min_rounds: int
    max_rounds: int
    random: Random
    warn: Callable[[str], None]

    @property
    def _left_s(self) -> float:
        return self.budget_s - self.bench.elapsed_s

    def run(self, processes: int, earlier_visits: Mapping[str, int]) -> None:
        bench = self.bench
        load: Load | None = Load.now()
        first = bench.live()
        self.random.shuffle(first)
        first.sort(key=lambda key: earlier_visits.get(bench.entries[key].job.label, 0))
        bench.run([first], lambda _: True)
        first_round_s = bench.elapsed_s

        processes = later = min(processes, self.max_rounds)
        new = False
        while later and bench.live():
            later = min(later - 1, self._affordable(new))
            self._one_process(later, new)
            bench.stop_worker()
            new = True
            if load and (busy := load.warning()):
                self.warn(busy)
                load = None

        if first_round_s > self.budget_s or (self.min_rounds > 1 and self._left_s < -0.05 * self.budget_s):
            least = "one complete round" if self.min_rounds == 1 else f"{self.min_rounds} complete rounds"
            self.warn(
                f"The measurement took {bench.elapsed_s:.1f} s, over its budget of {self.budget_s:g} s, "
                f"because it does at least {least}. Raise the budget, or measure less."
            )
        elif bench.live() and 2 * (bench.process + 1) <= processes:
            self.warn(
                f"The budget of {self.budget_s:g} s left time for {bench.process + 1} of {processes} worker "
                "processes, so intervals will be less sure. Raise the budget, or measure again now that the "
                "kernels are compiled."
            )

    def _affordable(self, new: bool) -> int:
        """How many processes can follow this one, which is about to start if it is `new`."""
        demands = [self.bench.entries[key].demand for key in self.bench.live()]
        by_time = affordable_processes(demands, self._left_s, self.bench.start_s)
        return max(0, min(by_time, self.max_rounds - self.bench.rounds) - new)

    def _one_process(self, later: int, new: bool) -> None:
        bench = self.bench
        entries = [bench.entries[key] for key in bench.live()]
        if new:
            time_s = self._left_s / (later + 1) - bench.start_s
        else:
            # This process has had a round already, for which each later one has yet to pay.
            had_s = bench.start_s + sum(entry.demand.setup_s + entry.demand.visit_s for entry in entries)
            time_s = (self._left_s - later * had_s) / (later + 1)
        self._timetable(time_s, later, cover=new or not later)
        # Costs are estimates, so the last process goes on while another round is likely to fit.
        while not later and self._timetable(self._left_s, 0, cover=False):
            pass

    def _timetable(self, time_s: float, later: int, *, cover: bool) -> bool:
        """Plan and run rounds that take about `time_s`. False if that visited nothing."""
        bench = self.bench
        keys, before = bench.live(), bench.rounds
        if not keys:
            return False
        demands = [bench.entries[key].demand for key in keys]
        owed = [max(0, self.min_rounds - demand.visits) // (later + 1) for demand in demands]
        counts = visit_counts(demands, owed, cover, time_s, (self.max_rounds - before) // (later + 1))
        rounds = shuffled_rounds(demands, counts, before, self.random)
        bench.run(([keys[index] for index in indices] for indices in rounds), self._wanted)
        return bench.rounds > before

    def _wanted(self, entry: Entry) -> bool:
        return len(entry.visits) < self.min_rounds or entry.demand.cost_s(1) < self._left_s
