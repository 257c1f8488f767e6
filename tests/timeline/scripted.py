"""Programs that are run on paper, with planted costs in microseconds, and give a Timeline with buffers."""

from perfmodel.timeline.timeline import LaunchShape, Use
from tests.timeline.drawn import call, command, drawn

ENQUEUE, LATENCY, GAP, WAKE, ALLOCATE, FREE = 4, 10, 1, 6, 30, 20
BYTES = 1024


def reads(buffer, nbytes=BYTES, offset=0):
    return Use(buffer, offset, nbytes, True, False)


def writes(buffer, nbytes=BYTES, offset=0):
    return Use(buffer, offset, nbytes, False, True)


class Script:
    def __init__(self, *, knows_buffers=True):
        self.knows_buffers, self.now, self.thread = knows_buffers, 0, 0
        self.calls, self.commands, self.free_at, self.ends = [], [], {}, {}

    def launch(self, name, *arguments, takes=20, grid=(256,), code=None, **more):
        uses = tuple(one for one in arguments if isinstance(one, Use))
        scalars = tuple(one for one in arguments if isinstance(one, bytes))
        shape = LaunchShape(grid, (), tuple(use.nbytes for use in uses), scalars, (), arguments, code)
        facts = {"name": name, "shape": shape}
        return self._enqueue("launch", "clEnqueueNDRangeKernel", takes, uses, facts, **more)

    def write(self, buffer, content, **more):
        facts = {"direction": "to_device", "content": content if self.knows_buffers else None}
        return self._enqueue("copy", "clEnqueueWriteBuffer", 15, (writes(buffer),), facts, **more)

    def read(self, buffer, nbytes=4, offset=0, blocking=True, **more):
        uses, facts = (reads(buffer, nbytes, offset),), {"direction": "to_host"}
        return self._enqueue("copy", "clEnqueueReadBuffer", 2, uses, facts, blocking=blocking, **more)

    def finish(self, queue=0, site="a.c:41"):
        self._call(
            "wait", "clFinish", max(self.now + 1, self.free_at.get(queue, 0) + WAKE), queue=queue, site=site
        )

    def wait_for(self, *after):
        done = max(self.ends[place] for place in after)
        self._call("wait", "clWaitForEvents", max(self.now + 1, done + WAKE), after=after)

    def create(self, buffer, site="a.c:7"):
        self._call(
            "allocation", "clCreateBuffer", self.now + ALLOCATE, buffer=buffer, site=site, size_bytes=BYTES
        )

    def release(self, buffer):
        self._call("allocation", "clReleaseMemObject", self.now + FREE, buffer=buffer, size_bytes=BYTES)

    def timeline(self):
        return drawn(max(self.now, *self.free_at.values()), self.calls, self.commands)

    def _call(self, kind, name, end, **more):
        self.calls.append(call(kind, self.now, end, name, thread=self.thread, **more))
        self.now = end

    def _enqueue(self, kind, function, takes, uses, facts, queue=0, after=(), blocking=False, site=None):
        ready = max([self.free_at.get(queue, 0), *(self.ends[place] for place in after)])
        start, place = max(self.now + ENQUEUE + LATENCY, ready + GAP), len(self.calls)
        self.free_at[queue] = self.ends[place] = end = start + takes
        known = uses if self.knows_buffers else None
        self.commands.append(command(kind, start, end, queue=queue, call=place, uses=known, **facts))
        returns = end + WAKE if blocking else self.now + ENQUEUE
        self._call(kind, function, returns, queue=queue, after=after, blocking=blocking, site=site)
        return place
