"""Run a ClockProgram: the recurrence on whole-number clocks, with each loop handed to `extrapolate`."""

from __future__ import annotations

from perfmodel.simulate.closed_form.extrapolate import Clocks, repeat
from perfmodel.simulate.closed_form.program import HOST, Block, ClockOp, ClockProgram, Layout, Repeated

_DEEPEST_TABULATED_QUEUE = 64

PathTable = list[list[tuple[int, int]]]
"""For each clock after a loop: the earlier clocks that it depends on, and the longest path from each."""


def solve(program: ClockProgram[Layout], queue_depth: int | None) -> int:
    """The last clock, found in a time that does not grow with the loops' counts."""
    ticks = program.ticks
    if queue_depth is None or program.enqueues <= queue_depth:
        return _Machine(program).finish()

    # Remembering `queue_depth` ends is slow, and back-pressure seldom decides the result. So first try a
    # stricter rule that needs no memory: the host never leads the device by more than the least time in
    # which it could fill the queue. If the critical path avoids even that rule, it is the true one.
    lead = (queue_depth - 1) * ticks.bare(program.least_host_s)
    if lead:
        end = _Machine(program, lead=lead - ticks.MARK).finish()
        if not ticks.is_marked(end):
            return end
    return _Machine(program, depth=queue_depth).finish()


class _Machine:
    """With a `depth`, the ends of the last `depth` commands follow the other clocks in each list."""

    def __init__(self, program: ClockProgram[Layout], lead: int = 0, depth: int = 0) -> None:
        self._program = program
        self._lead = lead
        self._depth = depth
        self._results: dict[tuple[Repeated, tuple[int, ...]], Clocks] = {}
        self._entries: dict[Repeated, int] = {}
        self._tables: dict[Repeated, PathTable] = {}

    def finish(self) -> int:
        program = self._program
        clocks = [0] + [-program.reach] * (program.size - 1 + self._depth)
        return max(self._run(program.ops, clocks)[: 1 + len(program.queues)])

    def _run(self, ops: list[ClockOp], clocks: Clocks) -> Clocks:
        lead, depth = self._lead, self._depth
        host = clocks[HOST]
        for op in ops:
            if isinstance(op, tuple):
                host_cost, from_host, from_ready, queue, reads, writes = op
                if depth and clocks[-depth] > host:
                    host = clocks[-depth]
                host += host_cost
                end = clocks[queue]
                for other in reads:
                    if clocks[other] > end:
                        end = clocks[other]
                end += from_ready
                if (unhindered := host + from_host) > end:
                    end = unhindered
                clocks[queue] = end
                for other in writes:
                    clocks[other] = end
                if depth:
                    clocks.append(end)
                elif lead and (held := end - lead) > host:
                    host = held
            elif isinstance(op, Block):
                host += op.call
                for queue in op.queues:
                    if (woken := clocks[queue] + op.wake) > host:
                        host = woken
            else:
                clocks[HOST] = host
                in_flight = len(clocks) - depth
                own = self._loop(op, [clocks[source] for source in op.sources] + clocks[in_flight:])
                for target, clock in zip(op.targets, own, strict=False):
                    clocks[target] = clock
                clocks[in_flight:] = own[len(own) - depth :]
                host = clocks[HOST]
        clocks[HOST] = host
        return clocks

    def _loop(self, loop: Repeated, clocks: Clocks) -> Clocks:
        """Each enclosing loop enters this one several times, so work is reused or it would multiply."""
        if loop.enqueues and loop.count * loop.enqueues < self._depth:
            return self._passes(loop, clocks, loop.count)
        clocks = self._tidy(loop, clocks)
        if (table := self._tables.get(loop)) is not None:
            return [max([clocks[source] + path for source, path in row]) for row in table]
        if loop not in self._entries:  # most are entered only once, and nothing need be kept of them
            self._entries[loop] = 1
            return self._extrapolate(loop, clocks)

        host = clocks[HOST]
        relative = [clock - host for clock in clocks]
        key = (loop, tuple(relative))
        if (result := self._results.get(key)) is None:
            result = self._results[key] = self._extrapolate(loop, relative)
            self._entries[loop] += 1
            if self._entries[loop] > len(clocks) and self._depth <= _DEEPEST_TABULATED_QUEUE:
                self._tables[loop] = self._tabulate(loop, len(clocks))
        return [clock + host for clock in result]

    def _extrapolate(self, loop: Repeated, clocks: Clocks) -> Clocks:
        # Comparing two states costs as much as running a queue's worth of commands.
        stride = -(-self._depth // loop.enqueues) if self._depth and loop.enqueues else 1
        strides, rest = divmod(loop.count, stride)

        def step(clocks: Clocks) -> Clocks:
            return self._tidy(loop, self._passes(loop, clocks, stride))

        clocks = repeat(step, clocks, strides)
        return self._tidy(loop, self._passes(loop, clocks, rest)) if rest else clocks

    def _passes(self, loop: Repeated, clocks: Clocks, count: int) -> Clocks:
        for _ in range(count):
            clocks = self._run(loop.body, clocks)
            if loop.rename:
                clocks[: len(loop.sources)] = loop.rename(clocks)
        return clocks

    def _tidy(self, loop: Repeated, clocks: Clocks) -> Clocks:
        """Forget what can no longer matter, so that states which act alike are equal."""
        if not (self._depth or loop.waits):
            return clocks
        size = len(loop.sources)
        del clocks[size : len(clocks) - self._depth]
        # While a queue fills, its remembered ends would cross the floor one by one, each ending a stretch.
        raised = len(clocks) if loop.waits else size
        floor = clocks[HOST] - self._program.reach
        clocks[:raised] = [clock if clock > floor else floor for clock in clocks[:raised]]
        return clocks

    def _tabulate(self, loop: Repeated, size: int) -> PathTable:
        """Find the loop's effect on any clocks, by running it with each in turn far ahead of the others."""
        never = -self._program.ticks.beyond
        table: PathTable = [[] for _ in range(size)]
        for source in range(size):
            clocks = [never] * size
            clocks[source] = 0
            for row, path in zip(table, self._extrapolate(loop, clocks), strict=True):
                if path > never // 2:
                    row.append((source, path))
        return table
