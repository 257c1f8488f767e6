// Helper functions in standard OpenCL C 1.2, for every device. dialect.py explains the notation.

// A scalar comparison gives 1, and a vector one gives -1 in lanes as wide as its operands'.
//: mask floats integers mask scalar
int $mask(int holds) { return -holds; }

//: mask float32 ints uint32 mask vector
$I $mask($I holds) { return holds; }

//: mask float64 longs vector
$I $mask($L holds) { return $to_I(holds); }

//: where float32 ints uint32 mask
$T $where($I holds, $T a, $T b) { return holds ? a : b; }

//: where float64 longs
$T $where($I holds, $T a, $T b) { return $to_L(holds) ? a : b; }

//: relu floats integers
$T $relu($T x) { return x < 0 ? ($T)(0) : x; }

//: minimum integers
$T $minimum($T a, $T b) { return b < a ? b : a; }

//: maximum integers
$T $maximum($T a, $T b) { return b > a ? b : a; }

// fmin and fmax would drop a NaN.
//: minimum floats
$T $minimum($T a, $T b) {
    $T least = b < a ? b : a;
    return b != b ? b : least;
}

//: maximum floats
$T $maximum($T a, $T b) {
    $T most = b > a ? b : a;
    return b != b ? b : most;
}

// Signed overflow is undefined, so integer arithmetic is unsigned and comes back through `wrap`.
//: wrap int32 wide mask
$T $wrap($W x) { return $as_T(x); }

//: wrap int16
$I $wrap($U x) { return $as_I(x << 16) >> 16; }

//: wrap int8
$I $wrap($U x) { return $as_I(x << 24) >> 24; }

//: wrap uint8
$I $wrap($U x) { return $as_I(x & 255u); }

//: wrap uint16
$I $wrap($U x) { return $as_I(x & 65535u); }

//: magnitude ints int64
$T $magnitude($T x) { return $wrap(abs(x)); }

//: magnitude uint32 uint64
$T $magnitude($T x) { return x; }

// OpenCL takes a count modulo the width, where NumPy moves all the bits out.
//: left_shift integers
$T $left_shift($T a, $T count) { return $as_W(count) < $bits ? $wrap($as_W(a) << $as_W(count)) : ($T)(0); }

//: right_shift int8 int16 int32 int64
$T $right_shift($T a, $T count) { return a >> ($as_W(count) < $bits ? count : ($T)($bits - 1)); }

//: right_shift unsigned
$T $right_shift($T a, $T count) { return count < $bits ? a >> count : ($T)(0); }

//: quotient integers
$T $quotient($T a, $T b) { return a / b; }

// Dividing by 0, or the least int by -1, is undefined and may trap.
// Half a step keeps the quotient further from a whole number than a float's rounding can take it.
//: floordiv int8 uint8 int16 uint16
$T $floordiv($T a, $T b) {
    $F ratio = ($to_F(a) + (b < 0 ? ($F)(-0.5f) : ($F)(0.5f))) * (1.0f / $to_F(b == 0 ? ($T)(1) : b));
    $T q = $to_T(ratio);
    q = $least < 0 ? $wrap($as_W(ratio < 0 ? q - 1 : q)) : q;
    return b == 0 ? ($T)(0) : q;
}

//: floordiv int32 int64
$T $floordiv($T a, $T b) {
    $T divisor = ((b == 0) | (b == -1)) ? ($T)(1) : b;
    $T q = $quotient(a, divisor);
    $T rest = a - q * divisor;
    q = ((rest != 0) & ((rest ^ divisor) < 0)) ? $as_T($as_W(q) - 1u) : q;
    q = b == -1 ? $wrap(-$as_W(a)) : q;
    return b == 0 ? ($T)(0) : q;
}

//: mod ints int64
$T $mod($T a, $T b) {
    $T divisor = ((b == 0) | (b == -1)) ? ($T)(1) : b;
    $T rest = a - $quotient(a, divisor) * divisor;
    return rest + (((rest != 0) & ((rest ^ divisor) < 0)) ? divisor : ($T)(0));
}

//: floordiv uint32 uint64
$T $floordiv($T a, $T b) {
    $T q = $quotient(a, b == 0 ? ($T)(1) : b);
    return b == 0 ? ($T)(0) : q;
}

//: mod uint32 uint64
$T $mod($T a, $T b) {
    $T divisor = b == 0 ? ($T)(1) : b;
    return a - $quotient(a, divisor) * divisor;
}

//: sign_bit floats
$B $sign_bit($T x) { return $as_B(x) & $as_B(($T)(-0.0$f)); }

//: mod floats
$T $mod($T a, $T b) {
    $T rest = $fmod(a, b);
    $T floored = (rest < 0) != (b < 0) ? rest + b : rest;
    return rest == 0 ? $as_T($sign_bit(b)) : floored;
}

// Not floor(a / b): 1 / 0.1 rounds up to 10, while 1 // 0.1 is 9.
//: floordiv floats
$T $floordiv($T a, $T b) {
    $T rest = $fmod(a, b);
    $T ratio = a / b;
    $T q = (a - rest) / b;
    q = ((rest != 0) & ((rest < 0) != (b < 0))) ? q - 1 : q;
    $T whole = $floor(q);
    whole = q - whole > 0.5$f ? whole + 1 : whole;
    whole = q == 0 ? $as_T($sign_bit(ratio)) : whole;
    return b == 0 ? ratio : whole;
}

//: round floats
$T $round($T x) { return rint(x); }

// PoCL 3.0's vector sin and cos get tiny lanes wrong when another lane is huge.
//: sin float32 vector
$F $sin($F x) { return ($F)($lanes(sin, x)); }

//: cos float32 vector
$F $cos($F x) { return ($F)($lanes(cos, x)); }

//: tan float32 vector
$F $tan($F x) { return ($F)($lanes(tan, x)); }

//: arctan floats
$T $arctan($T x) { return atan(x); }

//: arctan2 floats
$T $arctan2($T y, $T x) { return atan2(y, x); }

// On AVX-512, PoCL 3's vector pow and fmod of doubles go wrong, or never end, beside a lane that is 0, tiny or huge.
//: extreme float64 vector
$L $extreme($D x) { return ~(($fabs(x) > 0x1p-500) & ($fabs(x) < 0x1p500)); }

//: pow float64 vector
$D $pow($D a, $D b) { return any($extreme(a)) ? ($D)($lanes(pow, a, b)) : pow(a, b); }

//: fmod float64 vector
$D $fmod($D a, $D b) { return any($extreme(a) | $extreme(b)) ? ($D)($lanes(fmod, a, b)) : fmod(a, b); }

//: sigmoid floats
$T $sigmoid($T x) { return 1 / (1 + $exp(-x)); }

//: silu floats
$T $silu($T x) { return x / (1 + $exp(-x)); }

// (1 + tanh(u)) / 2 is sigmoid(2u).
//: gelu floats
$T $gelu($T x) { return x / (1 + $exp(x * (-1.5957691216057308$f - 0.07135481627260025$f * x * x))); }

// Converting a float that does not fit is undefined, so such lanes are replaced first.
//: saturate floats
$I $saturate($T x, int lo, int hi) {
    $T inside = x < ($T)(hi) ? x : ($T)(0);
    inside = inside > ($T)(lo) ? inside : ($T)(lo);
    return $mask(x >= ($T)(hi)) ? ($I)(hi) : $to_I(inside);
}

//: from_float32 wide
$T $from_float32($F x) {
    $F inside = x < ($F)((float)$most) ? x : ($F)(0);
    inside = inside > ($F)((float)$least) ? inside : ($F)((float)$least);
    return $to_B(x >= ($F)((float)$most)) ? ($T)($most) : $to_T(inside);
}

//: from_float64 wide
$T $from_float64($D x) {
    $D inside = x < ($D)((double)$most) ? x : ($D)(0);
    inside = inside > ($D)((double)$least) ? inside : ($D)((double)$least);
    return $to_B(x >= ($D)((double)$most)) ? ($T)($most) : $to_T(inside);
}

// `narrow` gives a float that rounds to 16 bits as x itself does: a low bit stands for all that was lost.
//: narrow float64
$F $narrow($D x) {
    $F nearest = $to_F(x);
    $D back = $to_D(nearest);
    $I toward_zero = $as_I(nearest) + $mask($fabs(back) > $fabs(x));
    return $as_F(toward_zero | ($mask(back != x) & 1));
}

//: narrow int32
$F $narrow($I x) {
    $I inexact = ((x > 0x1000000) | (x < -0x1000000)) & ((x & 0xff) != 0);
    return $to_F(inexact ? (x & ~0xff) | 0x80 : x);
}

//: narrow wide
$F $narrow($T x) {
    $W size = abs(x), lost = (($W)(1) << (($W)($bits - 24) - min(clz(size), ($W)($bits - 24)))) - 1;
    $F kept = $to_F((size | ((size & lost) + lost)) & ~lost);
    return $mask(x < 0) ? -kept : kept;
}

//: nearest bfloat16
$F $nearest($F x) {
    $U bits = $as_U(x);
    return x != x ? ($F)(NAN) : $as_F((bits + 0x7fffu + ((bits >> 16) & 1u)) & 0xffff0000u);
}

//: pack bfloat16
$U $pack($F x) { return $as_U(x) >> 16; }

//: unpack bfloat16
$F $unpack($U bits) { return $as_F(bits << 16); }

// Adding 2^13 times x's own power of two leaves room for 11 of its bits, and the adder rounds the rest.
//: nearest float16
$F $nearest($F x) {
    $F size = $as_F($as_U(x) & 0x7fffffffu);
    $U power = $as_U(x) & 0x7f800000u;
    $F large = $as_F((power > 0x38800000u ? power : ($U)(0x38800000u)) + (13u << 23));
    $F rounded = size >= 65520.0f ? ($F)(INFINITY) : (size + large) - large;
    return $as_F($as_U(rounded) | ($as_U(x) & 0x80000000u));
}

// Floats just above 0.5 are spaced as float16's subnormals are.
//: pack float16
$U $pack($F x) {
    $U size = $as_U(x) & 0x7fffffffu;
    $U bits = size < 0x38800000u ? $as_U($as_F(size) + 0.5f) - 0x3f000000u : (size >> 13) - (112u << 10);
    bits = size >= 0x7f800000u ? (size >> 13) & 0x7fffu : bits;
    return bits | (($as_U(x) >> 16) & 0x8000u);
}

//: unpack float16
$F $unpack($U bits) {
    $U size = bits & 0x7fffu;
    $U wide = size < 0x400u ? $as_U($as_F(size + 0x3f000000u) - 0.5f) : (size << 13) + (112u << 23);
    wide = size >= 0x7c00u ? wide | 0x7f800000u : wide;
    return $as_F(wide | ((bits & 0x8000u) << 16));
}

//: multiply_add floats
$T $multiply_add($T a, $T b, $T c) {
#pragma OPENCL FP_CONTRACT ON
    return a * b + c;
}

//: multiply_add integers
$T $multiply_add($T a, $T b, $T c) { return $wrap($as_W(a) * $as_W(b) + $as_W(c)); }

// trace.py explains the slot.
//: observe wide scalar
void $observe(volatile __global int *slot, const $T *seen, int count) {
#ifdef cl_khr_int64_extended_atomics
    volatile __global ulong *range = (volatile __global ulong *)(slot + slot[0]);
    for (int at = 0; at < count; at++) {
        const ulong above_least = (ulong)seen[at] - (ulong)$least;
        if (above_least < range[0]) atom_min(range, above_least);
        if (above_least > range[1]) atom_max(range + 1, above_least);
    }
#else
    atomic_or(slot + 1, 1);
#endif
}
