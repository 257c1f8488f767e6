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
    float16 a = x[0], b = x[1], c = x[2];
    for (long turn = 0; turn < turns; turn++) {
        strip[get_local_id(0) % 128] = x[get_global_id(0) + turn];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int at = 0; at < 128; at++) {
            a += b * strip[at];
            b += c * a.s1;
            c += a * b.s2;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    x[get_global_id(0)] = a + b + c;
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
    """For the first launches of a built plan. Some drivers report the usual size for a kernel that can take
    more, so a limit that high only explains a failure."""
    launches = (step for step, _ in plan.steps() if isinstance(step, Launch) and prod(step.local_size) > 1)
    over = [one for one in launches if prod(one.local_size) > programs.group_limit(one.kernel)]
    tightest = min(over, key=lambda launch: programs.group_limit(launch.kernel), default=None)
    if tightest and programs.group_limit(tightest.kernel) < USUAL_GROUP:
        raise _refusal(tightest, programs, device)
    try:
        yield
    except DeviceError as error:
        if tightest and any(code in str(error) for code in ("INVALID_WORK_GROUP_SIZE", "OUT_OF_RESOURCES")):
            raise _refusal(tightest, programs, device) from None
        raise


def _refusal(launch: Launch, programs: Programs, device: DeviceInfo) -> InputError:
    kernel, limit = launch.kernel, programs.group_limit(launch.kernel)
    cause = (
        f"Kernel {kernel.name!r} has {prod(launch.local_size):,} work-items in a group, but {device.name} "
        f"allows this kernel {limit:,} (its CL_KERNEL_WORK_GROUP_SIZE)."
    )
    return InputError(f"{cause} Give a smaller `local`.") if kernel.entry else GroupLimitError(cause, limit)
