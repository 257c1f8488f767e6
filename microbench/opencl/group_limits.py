"""Holds launches to each kernel's limit on a work-group, which its registers may put below the device's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod

from microbench.base.errors import DeviceError, GroupLimitError, InputError
from microbench.device import USUAL_GROUP, DeviceInfo, power_of_two_within
from microbench.opencl.programs import Programs
from microbench.plan import Kernel, Launch, Plan

# It holds a few more values than a generated product does, and never runs.
_DEMANDING = Kernel(
    "demanding",
    """
kernel void demanding(global float16 *x, long turns) {
    local float16 strip[128];
    x += 3 * get_global_id(0);
    float16 a = x[0], b = x[1], c = x[2];
    for (long turn = 0; turn < turns; turn++) {
        strip[get_local_id(0) % 128] = x[turn];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int at = 0; at < 128; at++) {
            a += b * strip[at];
            b += c * a.s1;
            c += a * b.s2;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    x[0] = a + b + c;
}
""",
)


def kernel_group_size(programs: Programs, device: DeviceInfo) -> int | None:
    """A size that even demanding kernels may have, if they may not have the usual one."""
    if device.kind != "cpu":
        with suppress(DeviceError):  # a launch that is too large will say so itself
            programs.build([_DEMANDING])
            if (limit := programs.group_limit(_DEMANDING)) < min(USUAL_GROUP, device.max_group_size):
                return power_of_two_within(limit)
    return None


@contextmanager
def within_group_limits(plan: Plan, programs: Programs, device: DeviceInfo) -> Iterator[None]:
    """Explains why a built plan's first launches were refused. Drivers decide, since some, such as rusticl,
    launch more than they report."""
    try:
        yield
    except DeviceError as error:
        if any(code in str(error) for code in ("INVALID_WORK_GROUP_SIZE", "OUT_OF_RESOURCES")):
            launches = (step for step, _ in plan.steps() if isinstance(step, Launch))
            if over := [one for one in launches if prod(one.local_size) > programs.group_limit(one.kernel)]:
                tightest = min(over, key=lambda launch: programs.group_limit(launch.kernel))
                raise _refusal(tightest, programs, device) from None
        raise


def _refusal(launch: Launch, programs: Programs, device: DeviceInfo) -> InputError:
    kernel, limit = launch.kernel, programs.group_limit(launch.kernel)
    cause = (
        f"Kernel {kernel.name!r} has {prod(launch.local_size):,} work-items in a group, but {device.name} "
        f"allows this kernel {limit:,} (its CL_KERNEL_WORK_GROUP_SIZE)."
    )
    return InputError(f"{cause} Give a smaller `local`.") if kernel.entry else GroupLimitError(cause, limit)
