"""Kernel names: valid in OpenCL C, unique, and as near to the user's stage names as that allows."""

from __future__ import annotations

import re
import unicodedata

MAX_LENGTH = 48
"""Runtimes name cache files after kernels."""

_WORDS = """
auto break case char const continue default do double else enum extern float for goto if inline int long
register restrict return short signed sizeof static struct switch typedef typeof union unsigned void
volatile while asm bool true false half quad uchar ushort uint ulong complex imaginary kernel global local
constant private generic uniform pipe read_only write_only read_write main printf barrier prefetch linux
unix defined memcpy memset memmove malloc free abort exit vec_step
abs abs_diff acos acosh acospi add_sat all any asin asinh asinpi atan atan2 atan2pi atanh atanpi bitselect
cbrt ceil clamp clz copysign cos cosh cospi cross ctz degrees distance dot erf erfc exp exp10 exp2 expm1
fabs fdim floor fma fmax fmin fmod fract frexp hadd hypot ilogb ldexp length lgamma lgamma_r log log10
log1p log2 logb mad mad24 mad_hi mad_sat max maxmag min minmag mix modf mul24 mul_hi nan nearbyint
nextafter normalize popcount pow pown powr radians remainder remquo rhadd rint rootn rotate round rsqrt
select shuffle shuffle2 sign signbit sin sincos sinh sinpi smoothstep sqrt step sub_sat tan tanh tanpi
tgamma trunc upsample bit_reverse kernel_exec
"""
_TYPES = r"(u?(char|short|int|long)|float|double|half|bool|quad)"
# Runtimes add typedefs and macros of their own, so names in those styles are avoided unless they are short.
_RESERVED = re.compile(
    "((half|native|fast)_)?(" + "|".join(_WORDS.split()) + ")f?|(half|native)_(divide|recip)"
    rf"|{_TYPES}\d+(x\d+)?|(as|convert)_{_TYPES}.*|to_(global|local|private)"
    r"|is(n?equal|notequal|greater|less|finite|inf|nan|normal|ordered|unordered).*"
    r"|(amd|arm|async|atom|atomic|bitfield|cl|clk|dot_acc|enqueue|get|intel|ndrange|pm|pocl)_.*"
    r"|(\w+_)?(read|write)_(image|pipe|mem_fence).*|\w+_event(_status|_profiling_info)?|is_valid_.*"
    r"|(work_group|sub_group|wait_group|memory_(order|scope)|mem_fence|vload|vstore|image[123]d).*"
    r"|.{4,}_t|_.*|[A-Z][A-Z0-9_]{3,}|NAN|M_E|CLK_.*|f(max|min)_common"
)


class Namer:
    """Hands out each name once, whatever its letter case, adding `_2`, `_3`, ... to repeats."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
        base = re.sub(r"\W", "_", plain)[:MAX_LENGTH] or "stage"
        if base[0].isdigit() or _RESERVED.fullmatch(base):
            base = f"k_{base}" + ("_" if base.endswith("_t") else "")
        name = base
        while name.lower() in self._taken:
            self._counts[base] = self._counts.get(base, 1) + 1
            name = f"{base}_{self._counts[base]}"
        self._taken.add(name.lower())
        return name
