"""The kinds of pipeline that people write. Each recipe fills a draft with a random one of its kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise, product

from perfmodel.cases.draft import (
    Bounded,
    Sketch,
    apply,
    grow_integers,
    log_uniform,
    positive,
    shifted,
    within,
)
from perfmodel.pipeline.intervals import Interval

_INTEGERS = ("int8", "uint8", "int16", "int32", "int32")


def chain(draft: Sketch) -> None:
    """Elementwise stages in a row, with broadcast operands."""
    value = draft.stored_input(draft.choose_shape((1, 1, 2, 2, 3)))
    draft.stored_output(_pointwise(draft, value, draft.random.randint(1, 5)))


def dag(draft: Sketch) -> None:
    """Branches that share their inputs, and then meet or end as separate outputs."""
    random = draft.random
    shape = draft.choose_shape((1, 2, 2, 3))
    inputs = [draft.stored_input(shape) for _ in range(random.randint(1, 3))]
    trunk = draft.stage(draft.grow(reduce(draft.join, inputs), inputs, 1))
    ends = [draft.stage(draft.grow(trunk, inputs, random.randint(1, 3))) for _ in range(random.randint(2, 3))]
    for end in ends if draft.chance(0.3) else [reduce(draft.join, ends)]:
        draft.stored_output(end)
    if draft.chance(0.3):
        quantised = f'cast({inputs[0].text}*64, "{random.choice(_INTEGERS)}")'
        draft.output(random.choice((draft.mask(inputs[0]), quantised)))


def stencil(draft: Sketch) -> None:
    """Filters in a row, each mixed with the image or passed through a pointwise function."""
    value = image = draft.stored_input(draft.choose_shape((1, 2, 2, 2, 2, 3)))
    for _ in range(draft.random.randint(1, 3)):
        value = draft.stage(_filtered(draft, value))
        if draft.chance(0.5):
            value = draft.stage(draft.grow(value, [image], draft.random.randint(1, 3)))
    draft.stored_output(value)


def normalisation(draft: Sketch) -> None:
    """A reduction that is broadcast back: softmax, layer norm, RMS norm or a scaling by the range."""
    value = draft.stored_input(draft.choose_shape((1, 2, 2, 2, 3)))
    value = _normalised(draft, _pointwise(draft, value, draft.random.randint(0, 1)))
    draft.stored_output(_pointwise(draft, value, draft.random.randint(0, 1)))


def statistics(draft: Sketch) -> None:
    """Reductions as the outputs."""
    value = draft.stored_input(draft.choose_shape((1, 2, 2, 3)))
    value = _pointwise(draft, value, draft.random.randint(1, 2))
    axis = _axis(draft)
    for op in draft.random.sample(("sum", "mean", "max", "min"), draft.random.choice((1, 1, 2))):
        draft.output(f"{op}({positive(value).text}{axis})")
    if draft.chance(0.25):
        draft.output(value.text)


def layers(draft: Sketch) -> None:
    """Dense layers on a batch, or on one vector."""
    random = draft.random
    count, batched = random.randint(1, 3), draft.chance(0.7)
    widths = [draft.axis(f"width{n}", 1 / 2, log_uniform(random, 0.4, 2)) for n in range(count + 1)]
    batch = [draft.axis("batch", 1 / 2, log_uniform(random, 0.1, 2))] * batched
    value = draft.stored_input([*batch, widths[0]])
    for inner, outer in pairwise(widths):
        weights = _weights(draft, [inner, outer] if batched else [outer, inner], inner)
        text = f"({value.text} @ {weights})" if batched else f"({weights} @ {value.text})"
        value = apply("add", _projected(text, value), draft.input([outer], (-0.25, 0.25)))
        activation = random.choice(("relu", "relu", "gelu", "silu", "tanh", "sigmoid", ""))
        value = draft.stage(within(apply(activation, value) if activation else value, 16))
    draft.shape = [*batch, widths[-1]] if batched else [widths[-1], widths[-2]]
    draft.stored_output(_normalised(draft, value, ", axis=-1") if draft.chance(0.2) else value)


def quantised(draft: Sketch) -> None:
    """An integer product, widened and scaled back."""
    random = draft.random
    rows, inner, cols = (draft.axis(name, 1 / 2, log_uniform(random, 0.4, 2)) for name in "mkn")
    draft.shape = [rows, cols] if draft.chance(0.75) else [rows]
    left = draft.declare([rows, inner], random.choice(("int8", "uint8", "int16")), [0, 127])
    right = draft.declare([inner, *draft.shape[1:]], "int8")
    bias = draft.declare(draft.shape[-1:], "int32", [-9000, 9000])
    total = draft.define(f'cast({left}, "int32") @ cast({right}, "int32") + {bias}')
    if draft.chance(0.3):
        scaled = Bounded(f'(cast({total}, "{draft.dtype}") / (10000*{inner}**0.5))', Interval(-8.0, 8.0))
        draft.output(draft.grow(scaled, [], 1).text)
    else:
        scaled_down = draft.define(f"({total}*{random.randint(3, 60)}) >> {random.randint(13, 17)}")
        draft.output(f'cast(clip({scaled_down}, {random.choice((0, -128))}, 127), "int8")')


def integers(draft: Sketch) -> None:
    """Hashes, integer filters and automata: a chain that may widen, look at neighbours, loop and reduce."""
    random = draft.random
    shape = draft.choose_shape((1, 2, 2, 3))
    dtype, looped = random.choice(_INTEGERS), draft.chance(0.25)
    stored = dtype if looped or draft.chance(0.6) else random.choice(_INTEGERS)
    first = draft.declare(shape, stored)
    text = first if stored == dtype else f'cast({first}, "{dtype}")'
    others = [text]
    for _ in range(random.randint(1, 4)):
        if draft.chance(0.4):
            others.append(draft.declare(shape if draft.chance(0.5) else draft.broadcast_shape(), dtype))
            text = f"({text} + {others[-1]})"
        elif draft.chance(0.3):
            text = f"({' + '.join(f'shift({text}, {str(list(tap))[1:-1]})' for tap in _taps(draft))})"
        text = draft.define(grow_integers(random, text, others, random.randint(1, 3), draft.costly / 2))
    if looped:
        draft.carry[first] = draft.output(text)
    elif draft.chance(0.3):
        draft.output(f'{random.choice(("sum", "sum", "max", "min"))}(cast({text}, "int32"){_axis(draft)})')
    else:
        draft.output(f'cast({text}, "{stored}")' if stored != dtype else text)


def relaxation(draft: Sketch) -> None:
    """A loop that carries a field. Each step is a contraction, so rounding errors do not grow."""
    random = draft.random
    shape = draft.choose_shape((1, 2, 2, 2, 3))
    field = replace(draft.input(shape, (0.5, 1.5)), bounds=Interval(-2.0, 2.0), exact=False, slope=1.0)
    others = [draft.input(shape)] if draft.chance(0.5) else []
    if others and draft.chance(0.5):
        others = [draft.stage(draft.grow(others[0], [], 2), setup=True)]
    change = draft.stage(_filtered(draft, field)) if draft.chance(0.65) else field
    if draft.chance(0.25):
        change = apply("sub", change, apply("mul", 0.5, _reduced(draft, "mean", change, _axis(draft))))
    change = draft.grow(reduce(draft.join, others, change), others, random.randint(0, 2))
    rate = min(0.4 / max(change.slope, 1), 0.6 / change.bounds.magnitude)
    draft.carry[field.text] = draft.output(f"0.5*{field.text} + {rate:.3g}*{change.text} + 0.375")
    _maybe_watch(draft, f"({draft.outputs[0]} - {field.text})")


def solver(draft: Sketch) -> None:
    """An iteration on a dense matrix."""
    n = draft.axis("n", 1 / 2)
    draft.shape = [n, n]
    iteration = draft.random.choice((_jacobi, _momentum, _power_iteration, _recurrent, _conjugate_gradients))
    iteration(draft, n, draft.input([n], (0.5, 1.5)).text)


def _jacobi(draft: Sketch, n: str, x: str) -> None:
    a, b = draft.declare([n, n], draft.dtype, "spd"), draft.input([n]).text
    step = draft.define(f"{draft.random.uniform(0.4, 0.8):.3g} / diag({a})", setup=True)
    residual = draft.define(f"{b} - {a} @ {x}")
    draft.carry[x] = draft.output(f"{x} + {step}*{residual}")
    _maybe_watch(draft, residual)


def _momentum(draft: Sketch, n: str, x: str) -> None:
    a, b = draft.declare([n, n], draft.dtype, "spd"), draft.input([n]).text
    before = draft.define(f"{draft.constant():.3g}*{x}", setup=True)
    gradient = draft.define(f"{a} @ {x} - {b}")
    inertia = draft.random.uniform(0.2, 0.6)
    draft.carry |= {x: draft.output(f"{x} - 0.1*{gradient} + {inertia:.3g}*({x} - {before})"), before: x}
    _maybe_watch(draft, gradient)


def _power_iteration(draft: Sketch, n: str, x: str) -> None:
    image = draft.define(f"{draft.input([n, n], (0, 1)).text} @ {x} + {draft.constant():.3g}*{x}")
    size = draft.output(draft.random.choice((f"sqrt({image} @ {image})", f"max(abs({image}))")))
    draft.carry[x] = draft.output(f"{image} / {size}")
    draft.watch = size if draft.chance(0.5) else None


def _recurrent(draft: Sketch, n: str, x: str) -> None:
    drive = draft.define(f"{draft.constant():.3g}*({_weights(draft, [n, n], n)} @ {x})")
    activation = draft.random.choice(("tanh", "sigmoid", "sin"))
    draft.carry[x] = draft.output(f"{activation}(0.7*{drive} + {draft.input([n], (-1, 1)).text})")
    _maybe_watch(draft, f"({draft.outputs[0]} - {x})")


def _conjugate_gradients(draft: Sketch, n: str, x: str) -> None:
    """`tiny` lets a converged iteration idle, clear of denormals and of 0/0."""
    a, b, tiny = draft.declare([n, n], draft.dtype, "spd"), draft.input([n]).text, 1e-12
    ridge = f"{draft.constant():.3g}"
    r = draft.define(f"{b} - {a} @ {x} - {ridge}*{x}", setup=True)
    p, rr = draft.define(r, setup=True), draft.define(f"{r} @ {r}", setup=True)
    ap = draft.define(f"{a} @ {p} + {ridge}*{p}")
    alpha = draft.define(f"{rr} / ({p} @ {ap} + {tiny})")
    draft.carry[x] = draft.output(f"{x} + {alpha}*{p}")
    draft.carry[r] = r_next = draft.define(f"{r} - {alpha}*{ap}")
    draft.carry[rr] = rr_next = draft.define(f"{r_next} @ {r_next}")
    draft.carry[p] = draft.define(f"{r_next} + {rr_next} / ({rr} + {tiny}) * {p}")
    draft.watch = rr_next if draft.chance(0.6) else None


def _maybe_watch(draft: Sketch, error: str) -> None:
    if draft.chance(0.5):
        norms = (f"sum({error}**2)", f"max(abs({error}))", f"mean(abs({error}))")
        draft.watch = draft.define(draft.random.choice(norms))


def _pointwise(draft: Sketch, value: Bounded, stages: int) -> Bounded:
    others = [value]
    for _ in range(stages):
        ops = draft.random.randint(1, 3)
        if draft.chance(0.4):
            others.append(draft.input(draft.shape if draft.chance(0.4) else draft.broadcast_shape()))
            value, ops = draft.join(value, others[-1]), ops - 1
        value = draft.stage(draft.grow(value, others, ops))
    return value


def _taps(draft: Sketch) -> Sequence[Sequence[int]]:
    """A line, a star or a box, along the axes that are not channels."""
    axes = [axis for axis, length in enumerate(draft.shape) if isinstance(length, str)]
    form = draft.random.choice(("line", "line", "star", "star", "box"))
    moving = [draft.random.choice(axes)] if form == "line" else axes[-2:] if form == "box" else axes
    radius = draft.random.choice((1, 1, 2, 3)) if len(moving) == 1 else 1
    spans = [range(-radius, radius + 1) if axis in moving else [0] for axis in range(len(draft.shape))]
    return [tap for tap in product(*spans) if form == "box" or sum(map(bool, tap)) <= 1]


def _filtered(draft: Sketch, value: Bounded) -> Bounded:
    taps = _taps(draft)
    terms = [shifted(value, tap) for tap in taps]
    if draft.chance(0.15):
        return reduce(partial(apply, draft.random.choice(("minimum", "maximum"))), terms)
    if draft.chance(0.5):
        return apply("mul", reduce(partial(apply, "add"), terms), 1 / len(taps))
    weighted = [apply("mul", draft.random.uniform(0.5, 1.5) / len(taps), term) for term in terms]
    return reduce(
        lambda total, term: apply(draft.random.choice(("add", "add", "sub")), total, term), weighted
    )


def _axis(draft: Sketch) -> str:
    """The text that follows a reduction's operand."""
    rank = len(draft.shape)
    return "" if rank == 1 or draft.chance(0.25) else f", axis={draft.random.choice((-1, *range(rank)))}"


def _reduced(draft: Sketch, op: str, value: Bounded, axis: str) -> Bounded:
    """For the reductions that stay within their operand's bounds."""
    return draft.stage(replace(value, text=f"{op}({value.text}{axis})", exact=False))


def _normalised(draft: Sketch, value: Bounded, axis: str | None = None) -> Bounded:
    axis = _axis(draft) if axis is None else axis
    value, floor = within(value, 8), draft.constant() / 10
    kind = draft.random.choice(("softmax", "layer", "rms", "range"))
    if kind == "softmax":
        peak = _reduced(draft, "max", value, axis)
        weights = draft.define(f"exp({0.5 + draft.constant():.3g}*({value.text} - {peak.text}))")
        return draft.stage(Bounded(f"({weights} / sum({weights}{axis}))", Interval(0.0, 1.0)))
    if kind == "range":
        least = _reduced(draft, "min", value, axis).text
        spread = draft.define(f"max({value.text}{axis}) - {least} + {floor:.3g}")
        return draft.stage(Bounded(f"(({value.text} - {least}) / {spread} + 0.5)", Interval(0.5, 1.5)))
    if kind == "layer":
        value = draft.stage(apply("sub", value, _reduced(draft, "mean", value, axis)))
    power = _reduced(draft, "mean", apply("pow", value, 2), axis)
    scaled = apply("mul", value, apply("rsqrt", apply("add", power, floor)))
    return draft.stage(apply("add", scaled, draft.constant()))


def _weights(draft: Sketch, shape: Sequence[str], inner: str) -> str:
    return draft.declare(shape, draft.dtype, [f"-{inner}**-0.5", f"{inner}**-0.5"])


def _projected(text: str, operand: Bounded) -> Bounded:
    """A product with `_weights` is a sum of independent terms, and this is seven standard deviations."""
    reach = 4 * operand.bounds.magnitude
    return Bounded(text, Interval(-reach, reach))


RECIPES: dict[Callable[[Sketch], None], float] = {
    chain: 3,
    dag: 2,
    stencil: 3,
    normalisation: 2.5,
    statistics: 1.5,
    layers: 2,
    quantised: 0.7,
    integers: 2,
    relaxation: 2.5,
    solver: 2.5,
}
"""Each recipe with how often it is tried."""
