// Replacements for builtins on CPU devices. PoCL 3.0 calls a builtin instead of inlining it, which spills
// every vector register. Each polynomial is a minimax fit of relative error on its reduced range.
// Adding 1.5 * 2^23 to a float rounds it to an integer, and leaves that integer in the low bits.

//: any float32 scalar
bool $any(int holds) { return holds; }

//: any float32 vector
bool $any($I holds) {
#if PM_HAS(__builtin_reduce_or)
    return __builtin_reduce_or(holds) < 0;
#else
    return any(holds);
#endif
}

//: fabs floats
$T $fabs($T x) { return $as_T($as_B(x) & ~$as_B(($T)(-0.0$f))); }

//: copysign floats
$T $copysign($T x, $T sign) { return $as_T($as_B($fabs(x)) | $sign_bit(sign)); }

// Compilers turn the first form into an intrinsic that Oclgrind lacks.
//: magnitude ints int64
$T $magnitude($T x) {
#if PM_HAS(__builtin_convertvector)
    return $wrap(x < 0 ? -$as_W(x) : $as_W(x));
#else
    return $wrap(abs(x));
#endif
}

//: floor floats
$T $floor($T x) {
#if PM_HAS(__builtin_elementwise_floor)
    return __builtin_elementwise_floor(x);
#else
    return floor(x);
#endif
}

//: ceil floats
$T $ceil($T x) { return -$floor(-x); }

//: trunc floats
$T $trunc($T x) { return $copysign($floor($fabs(x)), x); }

//: round floats
$T $round($T x) {
#if PM_HAS(__builtin_elementwise_roundeven)
    return __builtin_elementwise_roundeven(x);
#else
    return rint(x);
#endif
}

//: sqrt floats
$T $sqrt($T x) {
#if PM_HAS(__builtin_elementwise_sqrt)
    return __builtin_elementwise_sqrt(x);
#elif PM_HAS(__builtin_sqrt$f)
    return ($T)($lanes(__builtin_sqrt$f, x));
#else
    return sqrt(x);
#endif
}

//: rsqrt floats
$T $rsqrt($T x) { return 1 / $sqrt(x); }

// CPUs have no vector division of integers. A double's quotient of two ints truncates to the exact one.
//: quotient ints uint32
$T $quotient($T a, $T b) {
#ifdef cl_khr_fp64
    return $to_T($to_D(a) / $to_D(b));
#else
    return a / b;
#endif
}

// In doubles the remainder is exact while the quotient has at most 28 bits.
//: fmod float32
$F $fmod($F a, $F b) {
#ifdef cl_khr_fp64
    $F top = $fabs(a), bottom = $fabs(b);
    if (PM_RARELY($any((top >= bottom * 0x1p28f) | (bottom == INFINITY)))) return fmod(a, b);
    $D ratio = $to_D(top) / $to_D(bottom);
    $D whole = $to_D($to_I(ratio == ratio ? ratio : ($D)(0)));
    return $as_F($as_I($to_F($to_D(top) - whole * $to_D(bottom))) | $sign_bit(a));
#else
    return fmod(a, b);
#endif
}

// exp(x - n ln 2). The first part of ln 2 is short, so that n times it is exact.
//: exp_reduced float32
$F $exp_reduced($F x, $F n) {
#pragma OPENCL FP_CONTRACT ON
    $F r = (x - n * 0.693359375f) + n * 2.1219444e-4f;
    $F r2 = r * r;
    $F tail = (0.49999228f + r * 0.16667114f) + r2 * (0.041890617f + r * 0.008312677f);
    return (1.0f + r) + r2 * tail;
}

// 2^n is applied in two halves, which reach both overflow and the denormals. Where the result is 0 the
// halves are made 0 too, since underflowing is slow.
//: exp float32
$F $exp($F x) {
#pragma OPENCL FP_CONTRACT ON
    x = x > 89.0f ? ($F)(89.0f) : x;
    x = x < -104.0f ? ($F)(-176.0f) : x;
    $F shifted = x * 1.442695f + (0x1.8p23f + 254.0f);
    $U both = $as_U(shifted), first = both >> 1;
    return $exp_reduced(x, shifted - (0x1.8p23f + 254.0f)) * $as_F(first << 23) * $as_F((both - first) << 23);
}

// 2^n (exp(r) - 1) + (2^n - 1), which is worked out at half its size so that 2^128 is not needed.
//: expm1 float32
$F $expm1($F x) {
#pragma OPENCL FP_CONTRACT ON
    x = x > 89.0f ? ($F)(89.0f) : x;
    x = x < -20.0f ? ($F)(-20.0f) : x;
    $F shifted = x * 1.442695f + (0x1.8p23f + 126.0f);
    $F n = shifted - (0x1.8p23f + 126.0f);
    $F r = (x - n * 0.693359375f) + n * 2.1219444e-4f;
    $F r2 = r * r;
    $F tail = (0.49999997f + r * 0.16666546f) + r2 * ((0.04166743f + r * 0.00836628f) + r2 * 0.0013871166f);
    $F scale = $as_F($as_U(shifted) << 23);
    $F halved = (r + r2 * tail) * scale + (scale - 0.5f);
    return $fabs(x) < 0x1p-25f ? x : halved + halved;
}

// An odd polynomial up to 1. Beyond that it is 1 - 2^w, where w is a polynomial in the distance from 1.
//: erf float32
$F $erf($F x) {
#pragma OPENCL FP_CONTRACT ON
    $F size = $fabs(x);
    size = size > 4.0f ? ($F)(4.0f) : size;
    $F s = size * size, s2 = s * s;
    $F series = (0.11280175f + s * -0.026711227f) + s2 * (0.004917484f + s * -5.6312163e-4f);
    series = (0.12837912f + s * -0.37612325f) + s2 * series;
    $F t = size - 1.0f, t2 = t * t;
    $F w = (-1.216503f + t * -0.059225854f) + t2 * (0.013057148f + t * -0.0016708013f);
    w = (-2.6684167f + t * -3.807215f) + t2 * w;
    $F shifted = w + (0x1.8p23f + 127.0f);
    $F r = w - (shifted - (0x1.8p23f + 127.0f)), r2 = r * r;
    $F power = (0.24022247f + r * 0.05550711f) + r2 * (0.009671298f + r * 0.0013269655f);
    power = (1.0f + r * 0.693147f) + r2 * power;
    $F result = size > 1.0f ? 1.0f - power * $as_F($as_U(shifted) << 23) : size + size * series;
    return $as_F($as_I(result) | $sign_bit(x));
}

// 1 + exp(-x), which turns infinite at about the x where its inverse would turn denormal.
//: gate float32
$F $gate($F x) {
#pragma OPENCL FP_CONTRACT ON
    x = x > 30.0f ? ($F)(30.0f) : x;
    x = x < -89.0f ? ($F)(-89.0f) : x;
    $F shifted = x * -1.442695f + (0x1.8p23f + 127.0f);
    return $exp_reduced(-x, shifted - (0x1.8p23f + 127.0f)) * $as_F($as_U(shifted) << 23) + 1.0f;
}

//: sigmoid float32
$F $sigmoid($F x) { return 1.0f / $gate(x); }

//: silu float32
$F $silu($F x) { return x / $gate(x); }

// x / (1 + 2^w). The tail is cut to 0 where the tanh form is 0 even in doubles, so that it feeds no denormals.
//: gelu float32
$F $gelu($F x) {
#pragma OPENCL FP_CONTRACT ON
    $F w = x * (x * x * -0.10294324f - 2.3022082f);
    w = w < -30.0f ? ($F)(-30.0f) : w;
    w = w > 56.0f ? ($F)(128.0f) : w;
    $F shifted = w + (0x1.8p23f + 127.0f);
    $F r = w - (shifted - (0x1.8p23f + 127.0f));
    $F r2 = r * r;
    $F tail = (0.24022247f + r * 0.055507112f) + r2 * (0.009671294f + r * 0.0013269406f);
    $F power = (1.0f + r * 0.693147f) + r2 * tail;
    return x / (power * $as_F($as_U(shifted) << 23) + 1.0f);
}

// m / (m + 2) with m = exp(2|x|) - 1, which is built without the 1 and so keeps its precision near 0.
//: tanh float32
$F $tanh($F x) {
#pragma OPENCL FP_CONTRACT ON
    $F twice = $fabs(x + x);
    twice = twice > 20.0f ? ($F)(20.0f) : twice;
    $F shifted = twice * 1.442695f + (0x1.8p23f + 127.0f);
    $F n = shifted - (0x1.8p23f + 127.0f);
    $F r = twice - n * 0.6931472f;
    $F r2 = r * r;
    $F tail = (0.49999997f + r * 0.16666546f) + r2 * ((0.041667435f + r * 0.008366272f) + r2 * 0.0013870696f);
    $F scale = $as_F($as_U(shifted) << 23);
    $F m = (r + r2 * tail) * scale + (scale - 1.0f);
    return $as_F($as_I(m / (m + 2.0f)) | $sign_bit(x));
}

// Splits a positive x into 2^exponent times a mantissa between sqrt(1/2) and sqrt(2).
//: mantissa float32
$F $mantissa($F x, $I *exponent) {
    $U bits = $as_U(x < FLT_MIN ? x * 0x1p23f : x) - 0x3f3504f3u;
    *exponent = ($as_I(bits) >> 23) - (x < FLT_MIN ? ($I)(23) : ($I)(0));
    return $as_F((bits & 0x7fffffu) + 0x3f3504f3u);
}

//: log float32
$F $log($F x) {
#pragma OPENCL FP_CONTRACT ON
    $I exponent;
    $F f = $mantissa(x, &exponent) - 1.0f;
    $F f2 = f * f;
    $F low = (-0.4999999f + f * 0.33333948f) + f2 * (-0.25001782f + f * 0.19962151f);
    $F high = (-0.16570109f + f * 0.14916925f) + f2 * (-0.1430936f + f * 0.087394305f);
    $F tail = low + (f2 * f2) * high;
    $F result = $to_F(exponent) * 0.6931472f + (f + f2 * tail);
    $F special = x == 0.0f ? ($F)(-INFINITY) : x < 0.0f ? ($F)(NAN) : x;
    return ((x > 0.0f) & (x < INFINITY)) ? result : special;
}

// What rounding takes from 1 + x is put back at the logarithm's slope.
//: log1p float32
$F $log1p($F x) {
    $F sum = 1.0f + x;
    $F lost = (x - (sum - 1.0f)) / sum;
    return $copysign($log(sum) + (lost == lost ? lost : ($F)(0.0f)), x);
}

// sin(x - turns * pi). Taking off pi in three parts is accurate only if the products are not rounded.
//: sin_reduced float32
$F $sin_reduced($F x, $F turns) {
#pragma OPENCL FP_CONTRACT ON
#if defined(__FMA__) || defined(__aarch64__)
    $F r = ((x - turns * 3.1415927f) + turns * 8.742278e-8f) + turns * 3.430249e-15f;
#else
    $F r = fma(turns, ($F)(3.430249e-15f), fma(turns, ($F)(8.742278e-8f), fma(turns, ($F)(-3.1415927f), x)));
#endif
    $F r2 = r * r;
    $F tail = (-0.16666654f + r2 * 0.0083329175f) + (r2 * r2) * (-1.9798845e-4f + r2 * 2.5824945e-6f);
    // Rounding may overshoot 1, which would turn sqrt(1 - cos(x)**2) into NaN.
    $F result = r + (r * r2) * tail;
    result = result > 1.0f ? ($F)(1.0f) : result;
    return result < -1.0f ? ($F)(-1.0f) : result;
}

//: sin float32
$F $sin($F x) {
#pragma OPENCL FP_CONTRACT ON
    $F size = $fabs(x);
    $F shifted = size * 0.31830987f + 0x1.8p23f;
    $F result = $sin_reduced(size, shifted - 0x1.8p23f);
    result = $as_F($as_I(result) ^ $as_I($as_U(shifted) << 31) ^ $sign_bit(x));
    $I huge = size > 0x1p20f;
    if (PM_RARELY($any(huge))) result = huge ? sin(x) : result;
    return result;
}

//: cos float32
$F $cos($F x) {
#pragma OPENCL FP_CONTRACT ON
    $F size = $fabs(x);
    $F shifted = (size * 0.31830987f + 0.5f) + 0x1.8p23f;
    $F result = $sin_reduced(size, (shifted - 0x1.8p23f) - 0.5f);
    result = $as_F($as_U(result) ^ ($as_U(shifted) << 31));
    $I huge = size > 0x1p20f;
    if (PM_RARELY($any(huge))) result = huge ? cos(x) : result;
    return result;
}

// Quarter turns are taken off as in sin_reduced. An odd number of them turns tan into -1 / tan.
//: tan float32
$F $tan($F x) {
#pragma OPENCL FP_CONTRACT ON
    $F size = $fabs(x);
    $F shifted = size * 0.63661975f + 0x1.8p23f;
    $F n = shifted - 0x1.8p23f;
#if defined(__FMA__) || defined(__aarch64__)
    $F r = ((size - n * 1.5707964f) + n * 4.371139e-8f) + n * 1.7151245e-15f;
#else
    $F r = fma(n, ($F)(1.7151245e-15f), fma(n, ($F)(4.371139e-8f), fma(n, ($F)(-1.5707964f), size)));
#endif
    $F s = r * r, s2 = s * s;
    $F tail = (0.05320695f + s * 0.02515141f) + s2 * (0.0019770616f + s * 0.010052987f);
    $F result = r + (r * s) * ((0.3333306f + s * 0.1334129f) + s2 * tail);
    result = $as_I($as_U(shifted) << 31) < 0 ? -1.0f / result : result;
    result = $as_F($as_I(result) ^ $sign_bit(x));
    $I huge = size > 0x1p18f;
    if (PM_RARELY($any(huge))) result = huge ? ($F)($lanes(tan, x)) : result;
    return result;
}

// The angle of a slope from 0 to 1, or where `steep` holds that of its inverse.
//: slope_angle float32
$F $slope_angle($F slope, $I steep) {
#pragma OPENCL FP_CONTRACT ON
    $F s = slope * slope, s2 = s * s;
    $F low = (-0.33333153f + s * 0.19993769f) + s2 * (-0.14211024f + s * 0.10665893f);
    $F high = (-0.075519934f + s * 0.043209426f) + s2 * (-0.01636652f + s * 0.0029203598f);
    $F angle = slope + (slope * s) * (low + (s2 * s2) * high);
    return steep ? 1.5707964f - angle : angle;
}

//: arctan float32
$F $arctan($F x) {
    $F size = $fabs(x);
    $I steep = size > 1.0f;
    return $as_F($as_I($slope_angle(steep ? 1.0f / size : size, steep)) | $sign_bit(x));
}

// Two zeros have the slope 0, and two infinities 1.
//: arctan2 float32
$F $arctan2($F y, $F x) {
    $F rise = $fabs(y), run = $fabs(x);
    $I steep = rise > run;
    $F slope = (steep ? run : rise) / (steep ? rise : run);
    slope = rise == run ? (run == 0.0f ? run : ($F)(1.0f)) : slope;
    $F angle = $slope_angle(slope, steep);
    return $as_F($as_I($as_I(x) < 0 ? 3.1415927f - angle : angle) | $sign_bit(y));
}

// 2^(y log2 |x|) in doubles: the product magnifies the logarithm's error, and 3^2 must be exactly 9.
//: pow float32
$F $pow($F x, $F y) {
#pragma OPENCL FP_CONTRACT ON
#ifdef cl_khr_fp64
    $F size = $fabs(x);
    $I exponent;
    $D m = $to_D($mantissa(size, &exponent));
    $F binade = size == 0.0f ? ($F)(-INFINITY) : size < INFINITY ? $to_F(exponent) : size;
    $D s = (m - 1.0) / (m + 1.0), s2 = s * s, s4 = s2 * s2;
    $D series = (2.8853900817901477 + s2 * 0.9617966732771688)
        + s4 * ((0.5770835958908545 + s2 * 0.411672127886004) + s4 * 0.340740101152632);
    $D w = $to_D(y) * (s * series + $to_D(binade));
    w = w > 200.0 ? ($D)(200.0) : w;
    w = w < -200.0 ? ($D)(-200.0) : w;
    $D shifted = w + (0x1.8p52 + 1023.0);
    $D r = w - (shifted - (0x1.8p52 + 1023.0)), r2 = r * r;
    $D tail = (0.009618437358928894 + r * 0.0013398874478115427) + r2 * 0.0001535336172276379;
    tail = (0.24022647913610304 + r * 0.055503324709234886) + r2 * tail;
    $F result = $to_F(((1.0 + r * 0.693147202855193) + r2 * tail) * $as_D($as_L(shifted) << 52));

    $I whole = $floor(y) == y, odd = whole & ($floor(y * 0.5f) != y * 0.5f);
    result = ((y == 0.0f) | ((size == 1.0f) & ((x > 0.0f) | whole))) ? ($F)(1.0f) : result;
    result = odd ? $as_F($as_I(result) | $sign_bit(x)) : result;
    return ((x < 0.0f) & (x > -INFINITY) & ($floor(y) < y)) ? ($F)(NAN) : result;
#else
    return pow(x, y);
#endif
}
