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
