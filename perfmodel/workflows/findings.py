"""Findings: what slows a hand-written kernel, each with the gain that the model predicts without it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from microbench.plan import Launch, Plan, rewritten
from microbench.work import OpCount, Stretch, Walk, Work
from perfmodel.kernels.request import placed
from perfmodel.model.costs import Costs
from perfmodel.model.prices import simulate_plan
from perfmodel.workflows.tuning.short import LEAST_GAIN

if TYPE_CHECKING:
    from perfmodel.compiler.opencl.stage import Stage

MOST_TRIED = 12
_GUARD_INSTRUCTIONS = 4
_WAVES = 4
_GROUP_SIZES = (64, 256)


@dataclass(frozen=True, slots=True)
class Finding:
    """`place` is a file and a line. `gain` is the share of the whole call that mending it would save."""

    kind: str
    place: str
    text: str
    gain: float


class _Idea(NamedTuple):
    kind: str
    place: str
    text: str
    mend: Callable[[Work], Work]


def findings(
    name: str, stage: Stage, work: Work, own_s: float, plan: Plan, costs: Costs
) -> tuple[Finding, ...]:
    """Of the kernel that takes `own_s` of the plan's time, and whose longest launch does `work`."""
    now_s, best = simulate_plan(plan, costs, breakdown=False).seconds, dict[tuple[str, str], Finding]()
    for kind, place, text, mend in islice(_ideas(stage, work, costs), MOST_TRIED):
        mended = rewritten(plan, partial(_mended, name, mend))
        saved_s = now_s - simulate_plan(mended, costs, breakdown=False).seconds
        gain, known = max(0, saved_s / now_s), best.get((kind, place))
        if (saved_s >= LEAST_GAIN * own_s or kind == "idle work-items") and not (
            known and known.gain >= gain
        ):
            best[kind, place] = Finding(
                kind, placed(place, stage.opencl.file, stage.opencl.first_line), text, gain
            )
    return tuple(sorted(best.values(), key=lambda finding: -finding.gain))


def _mended(name: str, mend: Callable[[Work], Work], part: object) -> Launch | None:
    if isinstance(part, Launch) and part.kernel.name == name:
        return replace(part, work=mend(part.work))
    return None


def _ideas(stage: Stage, work: Work, costs: Costs) -> Iterator[_Idea]:
    assert work.written
    place, items, units = stage.signature.place, work.groups * work.group_items, costs.compute_units
    if work.written.idle >= 0.5:
        text = f"{work.written.idle:.0%} of the work-items touch no global memory; launch only those that do"
        yield _Idea("idle work-items", place, text, _without_idle)
    if work.groups < _WAVES * units:
        text = f"with {work.groups:,} work-groups, some of {units:,} compute units wait; make more groups"
        yield _Idea("idle device", place, text, partial(_regrouped, groups=_WAVES * units))
    for size in (
        size for size in _GROUP_SIZES if work.written.width < size <= items / units and not work.barriers
    ):
        text = f"its groups are {work.written.width} work-items wide; make them {size} wide"
        yield _Idea("group size", place, text, partial(_widened, items=size))
    stretches = sorted(work.written.stretches, key=lambda stretch: -stretch.instructions)
    walks = (walk for stretch in stretches for walk in stretch.walks if walk.argument is not None)
    for walk in sorted(walks, key=lambda walk: -walk.count):
        if described := _described(walk, stage.signature.parameters[walk.argument or 0].name):
            yield _Idea(described[0], walk.place, described[1], partial(_in_order, like=walk))
    for stretch in stretches:
        at = stretch.place
        if any(op.kind == "atomic" for op in stretch.ops):
            line = next((walk.place for walk in stretch.walks if walk.writes), at)
            yield _Idea(
                "atomics", line, "atomics wait for one another; add up privately first", _without_atomics
            )
        if stretch.surprises > 0.05 * stretch.turns:
            text = f"work-items branch unpredictably, and {stretch.active:.0%} of neighbours run together"
            yield _Idea("divergence", at, text, partial(_at, at, surprises=0, active=1))
        if any(op.dtype != "int32" for op in stretch.carried):
            text = "each turn of this loop waits for the last; keep several partial results"
            yield _Idea("dependent chain", at, text, partial(_unchained, at))


def _described(walk: Walk, name: str) -> tuple[str, str] | None:
    verb = "write" if walk.writes else "read"
    if walk.leaps and None in (walk.across, walk.along):
        return "scattered access", f"work-items {verb} {name} at scattered places; sort or block the indices"
    if walk.across and abs(walk.across) > walk.width:
        return (
            "strided access",
            f"neighbouring work-items {verb} {name} {abs(walk.across):,} bytes apart; make them adjacent",
        )
    if walk.leaps and walk.along:
        return (
            "strided access",
            f"each work-item {verb}s {name} in steps of {abs(walk.along):,} bytes; walk it in order",
        )
    return None


def _edited(work: Work, edit: Callable[[Stretch], Stretch]) -> Work:
    assert work.written
    return replace(work, written=work.written._replace(stretches=tuple(map(edit, work.written.stretches))))


def _at(place: str, work: Work, **fields: Any) -> Work:
    return _edited(work, lambda own: own._replace(**fields) if own.place == place else own)


def _unchained(place: str, work: Work) -> Work:
    return replace(_at(place, work, carried=(), chain=(), factors=0), chain=())


def _in_order(work: Work, like: Walk) -> Work:
    def walk(own: Walk) -> Walk:
        along = own.along and own.width
        return (
            own._replace(across=own.width, along=along or 0, linear=True, leaps=0)
            if own[:3] == like[:3]
            else own
        )

    accesses = (
        own._replace(stride=1, density=1) if (own.argument, own.writes) == like[1:3] else own
        for own in work.accesses
    )
    return replace(
        _edited(work, lambda own: own._replace(walks=tuple(map(walk, own.walks)))), accesses=tuple(accesses)
    )


def _without_atomics(work: Work) -> Work:
    def plain(ops: Sequence[OpCount]) -> tuple[OpCount, ...]:
        return tuple(op._replace(kind="store") if op.kind == "atomic" else op for op in ops)

    return replace(_edited(work, lambda own: own._replace(ops=plain(own.ops))), ops=plain(work.ops))


def _without_idle(work: Work) -> Work:
    assert work.written
    spared = _GUARD_INSTRUCTIONS * work.written.idle * work.groups * work.group_items
    first = work.written.stretches[:1]

    def shorter(own: Stretch) -> Stretch:
        return own._replace(instructions=max(own.instructions - spared, 1)) if own in first else own

    return replace(_edited(work, shorter), groups=max(1, round(work.groups * (1 - work.written.idle))))


def _regrouped(work: Work, groups: int) -> Work:
    """The same work, on more work-items if there are too few."""
    items = max(1, work.groups * work.group_items // groups)
    share = min(1, work.groups * work.group_items / groups)
    chain = tuple(op._replace(count=op.count * share) for op in work.chain)
    return replace(work, groups=groups, group_items=work.group_items if work.barriers else items, chain=chain)


def _widened(work: Work, items: int) -> Work:
    assert work.written
    groups = max(1, work.groups * work.group_items // items)
    return replace(work, groups=groups, group_items=items, written=work.written._replace(width=items))
