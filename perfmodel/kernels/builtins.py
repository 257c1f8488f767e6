"""OpenCL's builtin functions: the operations that each counts as, and C that computes it for the counter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from microbench.base.errors import InputError
from microbench.work import OpKind
from perfmodel.kernels.ir import Instruction, lanes_of, type_of

READS, WRITES = 1, 2


class Builtin(NamedTuple):
    """`code` is one lane's value, from that lane of the arguments `a`, `b` and `c`.

    With a semicolon it is a whole body instead, which has the arguments `a0`, `a1`, ... of `N` lanes and sets
    `r`. `ops` and `flops` are for a lane.
    """

    code: str
    ops: tuple[OpKind, ...] = ("simple",)
    flops: float = 0


def _like(kind: OpKind, **codes: str) -> dict[str, Builtin]:
    return {name: Builtin(code, (kind,)) for name, code in codes.items()}


def _from_libm(kind: OpKind, names: str, arguments: str = "a") -> dict[str, Builtin]:
    return _like(kind, **{name: f"__builtin_{name}({arguments})" for name in names.split()})


def _with_second(kind: OpKind, first: str, second: str, type_: str = "T") -> Builtin:
    """A function that leaves a second result at its last argument."""
    out = f"{type_} *out = pm_touch(LAST, N * sizeof *out, {WRITES});"
    return Builtin(f"{out} EACH {{ double a = A(0); int e; R = {first}; out[i] = {second}; }}", (kind,))


_SQUARES = "double s = 0; EACH s += {0} * {0};"
_ROOT: tuple[OpKind, ...] = ("product", "sqrt")
_TRUE = "({}) * (N > 1 ? -1 : 1)"
_SATURATED = "CLAMP({}, LOW, HIGH)"
_IDS = {
    "global_id": 0, "local_id": 0, "group_id": 0, "global_size": 1, "local_size": 1, "num_groups": 1,
    "global_offset": 0,
}  # fmt: skip
"""In the order of the runtime's fields, each with its value beyond the third axis."""

BUILTINS: dict[str, Builtin] = {
    **{
        f"get_{name}": Builtin(f"pm_id({3 * place}, a, {beyond})", ())
        for place, (name, beyond) in enumerate(_IDS.items())
    },
    "get_enqueued_local_size": Builtin("pm_id(12, a, 1)", ()),
    "get_work_dim": Builtin("pm_id(21, 0, 0)", ()),
    "get_global_linear_id": Builtin("ID(0, 0) + ID(9, 0) * (ID(0, 1) + ID(9, 1) * ID(0, 2))"),
    "get_local_linear_id": Builtin("ID(3, 0) + ID(12, 0) * (ID(3, 1) + ID(12, 1) * ID(3, 2))"),
    **{
        f"get_image_{name}": Builtin(f"r = pm_image_fact(a0, {place});", ())
        for place, name in enumerate(("width", "height", "depth"))
    },
    "get_image_dim": Builtin("for (int i = 0; i < LANES(r); i++) R = i < 3 ? pm_image_fact(a0, i) : 0;", ()),
    "__translate_sampler_initializer": Builtin("r = (void *)(long)a0;", ()),
    **{f"{name}_fence": Builtin(";", ()) for name in ("mem", "read_mem", "write_mem", "atomic_work_item")},
    **_from_libm("exp", "exp exp2 expm1"),
    **_from_libm("log", "log log2 log10 log1p"),
    **_from_libm("trig", "sin cos tan asin acos atan"),
    **_from_libm("tanh", "sinh cosh tanh asinh acosh atanh erf erfc"),
    **_from_libm("pow", "cbrt tgamma lgamma"),
    **_from_libm("round", "floor ceil round rint trunc logb ilogb"),
    **_from_libm("select", "fmin fmax fdim copysign", "a, b"),
    **_from_libm("mod", "fmod remainder", "a, b"),
    **_from_libm("trig", "atan2", "a, b"),
    **_from_libm("sqrt", "sqrt"),
    **_from_libm("sqrt", "hypot", "a, b"),
    **_from_libm("round", "ldexp", "a, b"),
    **_like("exp", exp10="__builtin_pow(10, a)"),
    **_like("pow", **dict.fromkeys(("pow", "powr", "pown"), "__builtin_pow(a, b)")),
    **_like("pow", rootn="__builtin_copysign(__builtin_pow(__builtin_fabs(a), 1.0 / b), a)"),
    **_like("trig", **{f"{name}pi": f"__builtin_{name}(PI * a)" for name in ("sin", "cos", "tan")}),
    **_like("trig", **{f"{name}pi": f"__builtin_{name}(a) / PI" for name in ("asin", "acos", "atan")}),
    **_like("trig", atan2pi="__builtin_atan2(a, b) / PI"),
    **_like("div", divide="a / b", recip="1 / a"),
    "rsqrt": Builtin("1 / __builtin_sqrt(a)", ("sqrt", "div")),
    **dict.fromkeys(("fma", "mad"), Builtin("a * b + c", ("product",), 2)),
    "mix": Builtin("a + (b - a) * c", ("add", "product"), 3),
    "smoothstep": Builtin("(c = CLAMP((c - a) / (b - a), 0, 1), c * c * (3 - 2 * c))", ("div", "mul", "mul")),
    **_like("mul", degrees="a * 180 / PI", radians="a * PI / 180", mul24="a * b", mad24="a * b + c"),
    **_like("mul", mul_hi="a * b >> BITS", mad_hi="(a * b >> BITS) + c"),
    **_like("mul", mad_sat=_SATURATED.format("a * b + c")),
    **_like(
        "select",
        min="b < a ? b : a",
        max="a < b ? b : a",
        clamp="CLAMP(a, b, c)",
        fabs="__builtin_fabs(a)",
        abs="a < 0 ? -a : a",
        abs_diff="a < b ? b - a : a - b",
        sign="(a > 0) - (a < 0)",
        step="b >= a",
        maxmag="a * a < b * b ? b : a",
        minmag="a * a > b * b ? b : a",
        select="(N > 1 ? c >> (BITS - 1) & 1 : c) ? b : a",
        nextafter="BITS == 32 ? __builtin_nextafterf(a, b) : __builtin_nextafter(a, b)",
        add_sat=_SATURATED.format("a + b"),
        sub_sat=_SATURATED.format("a - b"),
        signbit=_TRUE.format("!!__builtin_signbit(a)"),
        **{f"is{n}": _TRUE.format(f"!!__builtin_is{n}((T)a)") for n in ("nan", "inf", "finite", "normal")},
        **{
            f"is{name}": _TRUE.format(test)
            for name, test in {
                "equal": "a == b", "notequal": "a != b", "greater": "a > b", "greaterequal": "a >= b",
                "less": "a < b", "lessequal": "a <= b", "lessgreater": "a < b || a > b",
                "ordered": "a == a && b == b", "unordered": "a != a || b != b",
            }.items()
        },
    ),
    **_like(
        "simple",
        hadd="(a + b) >> 1",
        rhadd="(a + b + 1) >> 1",
        rotate="RAW(a) << (b & BITS - 1) | RAW(a) >> (-b & BITS - 1)",
        popcount="__builtin_popcountl(RAW(a))",
        clz="a ? __builtin_clzl(RAW(a)) - 64 + BITS : BITS",
        ctz="a ? __builtin_ctzl(a) : BITS",
        upsample="a << BITS | RAW(b)",
        nan='__builtin_nan("")',
        any="EACH r |= A(0) < 0;",
        all="r = 1; EACH r &= A(0) < 0;",
        shuffle="for (int i = 0; i < LANES(r); i++) R = a0[a1[i] & (N - 1)];",
        shuffle2="for (int i = 0; i < LANES(r); i++) R = (a2[i] & N ? a1 : a0)[a2[i] & (N - 1)];",
        bitselect="for (int i = 0; i < sizeof r; i++) BYTE(r) = BYTE(a0) & ~BYTE(a2) | BYTE(a1) & BYTE(a2);",
    ),
    "dot": Builtin("EACH r += A(0) * A(1);", ("product",), 2),
    "cross": Builtin(
        "r.xyz = a0.yzx * a1.zxy - a0.zxy * a1.yzx;",
        ("mul", "product"),
        3,
    ),
    "length": Builtin(_SQUARES.format("A(0)") + " r = __builtin_sqrt(s);", _ROOT),
    "distance": Builtin(_SQUARES.format("(A(0) - A(1))") + " r = __builtin_sqrt(s);", ("add", *_ROOT)),
    "normalize": Builtin(
        _SQUARES.format("A(0)") + " EACH R = s ? A(0) / __builtin_sqrt(s) : 0;", (*_ROOT, "div")
    ),
    "sincos": _with_second("trig", "__builtin_sin(a)", "__builtin_cos(a)")._replace(ops=("trig", "trig")),
    "fract": _with_second("round", "a - __builtin_floor(a)", "__builtin_floor(a)"),
    "modf": _with_second("round", "a - __builtin_trunc(a)", "__builtin_trunc(a)"),
    "remquo": _with_second("mod", "__builtin_remquo(a, A(1), &e)", "e", "int"),
    "lgamma_r": _with_second("pow", "__builtin_lgamma(a)", "a > 0 || (long)-a & 1 ? 1 : -1", "int"),
    "frexp": _with_second("round", "__builtin_frexp(a, &e)", "e", "int"),
}  # fmt: skip

_ATOMICS = {
    "add": "r + a1", "sub": "r - a1", "inc": "r + 1", "dec": "r - 1", "xchg": "a1", "exchange": "a1",
    "min": "r < a1 ? r : a1", "max": "r > a1 ? r : a1", "and": "r & a1", "or": "r | a1", "xor": "r ^ a1",
    "cmpxchg": "r == a1 ? a2 : r",
}  # fmt: skip
_ROUNDINGS = {"rte": "__builtin_rint", "rtp": "__builtin_ceil", "rtn": "__builtin_floor"}
_FLOATS = {"half": "_Float16", "float": "float", "double": "double"}
_INTEGERS = {"i8": "char", "i16": "short", "i32": "int", "i64": "long"}

PRELUDE = """
void *pm_touch(void *, long, long);
long pm_id(long, unsigned, long), pm_image_fact(void *, long);
void pm_texel(void *, long *, double *, long, long), pm_sample(void *, long, double *, long, long, double *);
#define PI 3.141592653589793
#define ID(field, axis) pm_id(field, axis, 0)
#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define RAW(x) ((x) & (((_BitInt(128))1 << BITS) - 1))
#define BYTE(x) ((char *)&x)[i]
#define EACH for (int i = 0; i < N; i++)
#define LANES(x) __builtin_vectorelements(x)
#define A(n) ((T##n *)&a##n)[i % N##n]
#define R ((TR *)&r)[i]
"""


def builtin(call: Instruction) -> Builtin:
    name = re.sub(r"^(native|half|fast)_", "", call.callee)
    if name in BUILTINS:
        return BUILTINS[name]
    if found := re.fullmatch(r"convert_(u?)([a-z]+)\d*(_sat)?(?:_(rt.))?", name):
        if found[2] in _FLOATS:
            return Builtin("a", ("convert",))
        bits = 8 << list(_INTEGERS.values()).index(found[2])
        low, high = (0, 2**bits - 1) if found[1] else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        value = "a"
        if lanes_of(type_of(call.parts[0]))[1] in _FLOATS:
            value = f"(_BitInt(128))(long){_ROUNDINGS.get(found[4], '')}(a == a ? CLAMP(a, -9e18, 9e18) : 0)"
        return Builtin(f"CLAMP({value}, {low}wb, {high}wb)" if found[3] else value, ("convert",))
    if found := re.fullmatch(r"v(load|store)(a?)(_half)?(\d*)(?:_rt.)?", name):
        lanes, loads = int(found[4] or 1), found[1] == "load"
        element = "_Float16" if found[3] else "TR" if loads else "T"
        at = f"({element} *)LAST + {'a0' if loads else 'a1'} * {lanes + (lanes == 3 and found[2] == 'a')}"
        move = "R = p[i]" if loads else "p[i] = A(0)"
        return Builtin(
            f"{element} *p = pm_touch({at}, {lanes} * sizeof *p, {READS if loads else WRITES}); "
            f"for (int i = 0; i < {lanes}; i++) {move};",
            ("load" if loads else "store",),
        )
    if (found := re.fullmatch(r"atom(?:ic)?_(?:fetch_)?([a-z]+)(?:_explicit)?", name)) and found[
        1
    ] in _ATOMICS:
        code = f"TR *p = pm_touch(a0, sizeof *p, {READS | WRITES}); r = *p; *p = {_ATOMICS[found[1]]};"
        return Builtin(code, ("atomic",))
    if found := re.fullmatch(r"(read|write)_image(f|i|ui)", name):
        return _image(call, found[1] == "read", int(found[2] == "f"))
    raise InputError(
        f"{call.place}: the counter does not have the function {call.callee}. Write the kernel without it, "
        "or declare the stage's `flops` and `bytes` in place of its source."
    )


def _image(call: Instruction, reads: bool, normalised: int) -> Builtin:
    axes = int(re.findall(r"ocl_image(\d)d", call.symbol)[0])
    sampler, place = ("(long)a1", 2) if "ocl_sampler" in call.symbol else ("0", 1)
    given = f"at[3] = {{0}}; for (int i = 0; i < {axes}; i++) at[i] = A({place});"
    if reads:
        code = f"double v[4] = {{0}}, {given} pm_sample(a0, {sampler}, at, {axes}, {normalised}, v);"
        return Builtin(code + " for (int i = 0; i < 4; i++) R = v[i];", ("image",))
    code = (
        f"long {given} double v[4] = {{a2.x, a2.y, a2.z, a2.w}}; pm_texel(a0, at, v, {normalised}, {WRITES});"
    )
    return Builtin(code, ("image",))


def definition(call: Instruction, number: int) -> str:
    """The C of the very overload that is called."""
    mangled = call.symbol.partition(call.callee)[2]
    unsigned = bool(re.match(r"(P(U3AS\d)?[rVK]*(U7_Atomic)?)?(Dv\d+_)?[htjm]", mangled))
    types = {"R": call.type} | {str(place): type_of(part) for place, part in enumerate(call.parts)}
    lines = []
    for key, type_ in types.items():
        lanes, element = lanes_of(type_)
        scalar = _FLOATS.get(element) or {"ptr": "void *", "void": "int"}.get(element)
        scalar = scalar or f"{'unsigned' if unsigned else 'signed'} {_INTEGERS[element]}"
        vector = f" __attribute__((ext_vector_type({lanes})))" * (lanes > 1)
        lines.append(f"typedef {scalar} V{number}_{key}{vector};")
        types[key] = scalar
    lanes_by_key = {str(place): lanes_of(type_of(part))[0] for place, part in enumerate(call.parts)}
    parameters = ", ".join(f"V{number}_{key} a{key}" for key in lanes_by_key)
    head = f"{'void' if call.type == 'void' else f'V{number}_R'} f{number}({parameters})"
    lines += [f'{head} __asm("{call.symbol[1:]}");', f"{head} {{", f"V{number}_R r = {{0}};"]
    lines += [f"typedef {scalar} T{key};" for key, scalar in types.items()]
    lines += [f"enum {{ N{key} = {lanes} }};" for key, lanes in lanes_by_key.items()]
    lines += _body(builtin(call).code, types, lanes_by_key, unsigned)
    return "\n".join([*lines, "return r;" * (call.type != "void"), "}"])


def _body(code: str, types: dict[str, str], lanes: dict[str, int], unsigned: bool) -> Iterator[str]:
    whole = code.endswith(("}", ";"))
    yield f"typedef {types.get('0', 'int')} T;"
    count = lanes.get("0", 1) if whole else max(lanes.values(), default=1)
    yield f"enum {{ BITS = 8 * sizeof(T), N = {count} }};"
    yield f"const _BitInt(128) HIGH = RAW(-1) >> {int(not unsigned)}, LOW = {0 if unsigned else '-HIGH - 1'};"
    if whole:
        yield code.replace("LAST", f"a{len(lanes) - 1}")
        return
    yield "EACH {"
    for key, name in zip(lanes, "abc", strict=False):
        wide = "double" if types[key] in _FLOATS.values() else "_BitInt(128)"
        # Turning the widest integers into floats would need a library.
        narrow = wide != "double" and types["R"] in _FLOATS.values() and "BITS" not in code
        yield f"{types[key] if narrow else wide} {name} = A({key});"
    yield f"R = {code}; }}"
