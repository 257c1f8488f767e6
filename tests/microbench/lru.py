"""Reuse distances by brute force: each word that an unrolled Plan touches goes through an LRU stack."""

from bisect import bisect_left
from collections import defaultdict
from itertools import count

from microbench.plan import Buffer, Copy, Launch, Ring, Side
from tests.compiler.hazards import unrolled

WORD = 4


def distances(plan):
    """By step's id, for each of its runs in a second call and each access: the bytes since each word."""
    last, stack, clock = {}, [], count()
    for _ in range(2):
        found = defaultdict(list)
        for step, indices in unrolled(plan.commands):
            accesses = [_words(*access, indices) for access in _accesses(step)]
            found[id(step)].append(own := [[] for _ in accesses])
            # A command goes through all its accesses side by side.
            order = sorted(
                ((at + 0.5) / len(words), number, word)
                for number, words in enumerate(accesses)
                for at, word in enumerate(words)
            )
            for _, number, word in order:
                if word in last:
                    depth = bisect_left(stack, last[word])
                    own[number].append(WORD * (len(stack) - depth))
                    del stack[depth]
                last[word] = next(clock)
                stack.append(last[word])
    return found


def _accesses(step):
    if isinstance(step, Copy):
        yield step.buffer, step.in_buffer, step.row_bytes, step.rows
        yield step.host, step.in_host, step.row_bytes, step.rows
    elif isinstance(step, Launch):
        for access in step.work.accesses:
            if access.space == "global":
                side = step.places[access.argument] if step.places else Side()
                yield step.args[access.argument], side, access.row_bytes, access.rows


def _words(memory, side, row_bytes, rows, indices):
    if isinstance(memory, Ring):
        memory = memory.pick(memory.index.at(indices))
    starts = (side.offset.at(indices) + row * max(side.pitch, row_bytes) for row in range(rows))
    name = isinstance(memory, Buffer), memory.name
    return [(name, at) for start in starts for at in range(start, start + row_bytes, WORD)]
