"""Boils a trace down to what a replay may know: the host's gaps, the commands' durations, and their order.

No step holds a time stamp, or the length of a call that enqueues or waits. The simulator works those out.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from perfmodel.timeline.timeline import Call, CopyDirection, DeviceCommand, Kind, Timeline

STALL_S = 1e-3
"""An overhead this long is something else: a kernel being loaded or compiled, or work outside the trace."""
_ENQUEUES = ("launch", "copy", "map")


@dataclass(frozen=True, slots=True)
class Job:
    """A device command. `place` is its place in the trace's commands, by which `after` names others."""

    place: int
    name: str
    kind: Kind
    queue: int
    seconds: float
    size_bytes: int | None
    direction: CopyDirection | None
    after: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Step:
    """The host works for `gap_s`, of which `allocating_s` is in allocation calls, and then makes one call.

    `call` is its place in the trace's calls, or None for jobs whose call was not recorded. If the call
    `waits`, it returns once the `awaited` jobs are done: for each queue, the last that no step yet awaits.
    """

    gap_s: float
    allocating_s: float
    call: int | None
    jobs: tuple[Job, ...] = ()
    enqueues: bool = False
    waits: bool = False
    awaited: tuple[int, ...] = ()
    brings_data: bool = False


@dataclass(slots=True)
class Script:
    """Each of `hosts` is the steps of threads that share queues. `tail_s` follows the last call and command.

    `backlog_s` has how long a queue's first job was held up by work from before the trace. `guesses`
    counts what the trace left open.
    """

    hosts: list[list[Step]]
    tail_s: float
    backlog_s: dict[int, float] = field(default_factory=dict)
    guesses: Counter[str] = field(default_factory=Counter)

    def steps(self) -> Iterator[Step]:
        return (step for steps in self.hosts for step in steps)

    def jobs(self) -> Iterator[Job]:
        return (job for step in self.steps() for job in step.jobs)


def script_of(timeline: Timeline) -> Script:
    owned: dict[int, list[int]] = defaultdict(list)
    for place, command in enumerate(timeline.commands):
        if command.call is not None:
            owned[command.call].append(place)
    script, last_s = Script([], 0.0), max((command.end_s for command in timeline.commands), default=0.0)
    for calls, queues in _hosts(timeline, owned):
        host = _Host(timeline, owned, script)
        script.hosts.append(host.steps(calls, queues))
        last_s = max(last_s, host.until_s)
    for first in timeline.commands[:1]:
        if first.call is not None and (held_s := first.start_s - timeline.calls[first.call].end_s) > STALL_S:
            script.backlog_s[first.queue] = held_s
    script.tail_s = max(0.0, timeline.end_s - last_s)
    return script


def _hosts(timeline: Timeline, owned: dict[int, list[int]]) -> list[tuple[list[int], set[int]]]:
    """The calls and the queues of each set of threads that share a queue, or that run one after the other."""
    calls, commands = timeline.calls, timeline.commands
    parents: dict[int, int] = {}

    def root(node: int) -> int:
        """Threads count up from 0, and queues down from -1."""
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents.setdefault(parent, parent)
            node = parent
        return node

    pairs = {
        (calls[call].thread, commands[place].queue) for call, places in owned.items() for place in places
    }
    for thread, queue in sorted(pairs):
        parents[root(~queue)] = root(thread)
    extents: dict[int, tuple[float, float]] = {}
    roots = {thread: root(thread) for thread, _ in pairs}
    for place in sorted(owned):
        call = calls[place]
        start_s, end_s = extents.get(roots[call.thread], (call.start_s, 0.0))
        extents[roots[call.thread]] = start_s, max(end_s, call.end_s, commands[owned[place][-1]].end_s)
    ends_s: list[float] = []
    numbers: dict[int, int] = {}
    for group, (start_s, end_s) in extents.items():
        number = numbers[group] = next(
            (n for n, free_s in enumerate(ends_s) if free_s <= start_s), len(ends_s)
        )
        ends_s[number : number + 1] = [end_s]
    hosts: list[tuple[list[int], set[int]]] = [([], set()) for _ in ends_s or [0]]
    for place, call in enumerate(calls):
        # A thread that enqueues nothing goes with the queue that it waits for, or else with the first host.
        group = roots.get(call.thread, -1 if call.queue is None else root(~call.queue))
        hosts[numbers.get(group, 0)][0].append(place)
    for queue in {command.queue for command in commands}:
        hosts[numbers.get(root(~queue), 0)][1].add(queue)
    return hosts


class _Host:
    def __init__(self, timeline: Timeline, owned: dict[int, list[int]], script: Script) -> None:
        self.calls, self.commands, self.owned, self.script = timeline.calls, timeline.commands, owned, script
        self.until_s = 0.0
        self.pending: dict[int, list[int]] = {}
        """Each queue's jobs that nothing has awaited yet."""
        self.last: dict[int, int] = {}
        self.marked = {call.awaits for call in self.calls if call.awaits is not None}
        self.marks: dict[int | None, int | None] = {}
        self.held_by: dict[int, set[int]] = defaultdict(set)

    def steps(self, places: list[int], queues: set[int]) -> list[Step]:
        calls, owned = self.calls, self.owned
        acting = [p for p in places if p in owned or calls[p].kind == "wait" or calls[p].kind in _ENQUEUES]
        following = dict(zip(acting, [*acting[1:], None], strict=False))
        orphans = self._orphans(acting, queues)
        steps = [Step(0.0, 0.0, None, self._jobs(orphans[-1]))] if -1 in orphans else []
        for place in reversed(orphans.get(-1, ())):
            self.script.backlog_s[self.commands[place].queue] = self.commands[place].start_s
        allocating_s = 0.0
        for place in places:
            call = calls[place]
            if place in following:
                later = following[place]
                gap_s = max(0.0, call.start_s - self.until_s)
                steps.append(self._step(place, gap_s, min(allocating_s, gap_s), later))
                allocating_s = 0.0
                if place in orphans:
                    steps.append(Step(0.0, 0.0, None, self._jobs(orphans[place])))
            elif call.kind == "allocation":
                allocating_s += call.seconds
            elif call.queue is not None and (job := self.marks.get(call.awaits)) is not None:
                self.held_by[call.queue].add(job)
            if place in self.marked and call.queue is not None:
                self.marks[place] = self.last.get(call.queue)
        return steps

    def _orphans(self, acting: list[int], queues: set[int]) -> dict[int, list[int]]:
        """Commands with no call, by the call that they follow (or -1): as early as the order allows."""
        calls, found = self.calls, defaultdict(list)
        if not any(command.call is None for command in self.commands):
            return {}
        waits = [place for place in acting if calls[place].kind == "wait" or calls[place].blocking]
        returned_s = list(accumulate((calls[place].end_s for place in waits), max))
        before_next: dict[int, int] = {}
        latest: dict[int, int] = {}
        for place in reversed(range(len(self.commands))):
            command = self.commands[place]
            if command.call is not None:
                before_next[command.queue] = command.call
            elif command.queue in queues:
                done = bisect_right(returned_s, command.start_s)
                done = min(done, bisect_right(waits, before_next.get(command.queue, len(calls)) - 1))
                latest[place] = waits[done - 1] if done else -1
        previous: dict[int, int] = {}
        for place, command in enumerate(self.commands):
            if command.call is not None:
                previous[command.queue] = command.call
            elif place in latest:
                found[max(latest[place], previous.get(command.queue, -1))].append(place)
        self.script.guesses["orphans"] += len(latest)
        return dict(found)

    def _jobs(self, places: list[int]) -> tuple[Job, ...]:
        jobs = []
        for place in places:
            c = self.commands[place]
            after = tuple(self.held_by.pop(c.queue, ()))
            jobs.append(Job(place, c.name, c.kind, c.queue, c.seconds, c.size_bytes, c.direction, after))
            self.pending.setdefault(c.queue, []).append(place)
            self.last[c.queue] = place
        return tuple(jobs)

    def _step(self, place: int, gap_s: float, allocating_s: float, later: int | None) -> Step:
        call, end_s = self.calls[place], self.calls[place].end_s
        jobs = self._jobs(self.owned.get(place, []))
        enqueues, waits = call.kind != "wait" or bool(jobs), call.kind == "wait" or call.blocking
        if waits and later is not None:
            other = self.calls[later]
            if other.thread != call.thread and other.kind != "wait" and other.start_s < call.end_s:
                # One clock stands for all of a host's threads, and it goes on while any of them does.
                waits, end_s = False, call.start_s
                self.script.guesses["overlaps"] += 1
        self.until_s = max(self.until_s, end_s)
        if not waits:
            return Step(gap_s, allocating_s, place, jobs, enqueues)
        awaited, brings_data = [], False
        for queue, count in self._awaited(call, jobs):
            done = self.pending[queue][:count]
            del self.pending[queue][:count]
            if not self.pending[queue]:
                del self.pending[queue]
            awaited += done[-1:]
            brings_data = brings_data or any(_is_read(self.commands[job]) for job in done)
        return Step(gap_s, allocating_s, place, jobs, enqueues, True, tuple(awaited), brings_data)

    def _awaited(self, call: Call, jobs: tuple[Job, ...]) -> list[tuple[int, int]]:
        """Queues, and how many of the pending jobs of each."""
        pending, queue = self.pending, jobs[-1].queue if jobs else call.queue
        if call.awaits is not None and call.awaits in self.marks:
            job = self.marks[call.awaits]
            if job is None:
                return []
            marked = self.commands[job].queue
            count = bisect_right(pending.get(marked, ()), job)
            return [(marked, count)] * bool(count)
        queues = list(pending) if queue is None else [queue] * (queue in pending)
        is_whole_device = any(word in call.name for word in ("Device", "Ctx", "Thread"))
        is_plain = queue is not None or is_whole_device or len(self.last) == 1
        if jobs or (is_plain and "Event" not in call.name):
            return [(queue, len(pending[queue])) for queue in queues]
        self.script.guesses["waits"] += 1
        return [(queue, count) for queue in queues if (count := self._ended_during(call, pending[queue]))]

    def _ended_during(self, wait: Call, jobs: list[int]) -> int:
        """The trace does not say which event or queue, so it is the last job that ended during the wait."""
        commands = self.commands
        # The middle of a job allows for a device's clock that is a little ahead of the host's.
        count = bisect_right(
            jobs, 2 * wait.end_s, key=lambda job: commands[job].start_s + commands[job].end_s
        )
        while count and commands[jobs[count - 1]].end_s > wait.end_s + wait.seconds:
            count -= 1
        return count if count and commands[jobs[count - 1]].end_s > wait.start_s else 0


def _is_read(command: DeviceCommand) -> bool:
    return command.direction == "to_host" or (command.kind == "map" and "Unmap" not in command.name)
