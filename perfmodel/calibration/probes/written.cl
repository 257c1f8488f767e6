/* Probes of what hand-written kernels do. Blank lines part them, and the first part serves them all.
   After a change, run scripts/count_probes.py. */
#define PROBE(name) __kernel void name(__global const float *x, __global float *y, int n, int m)
#define ITEM const int i = get_global_id(0)
#define GUARDED ITEM; if (i >= n) return
#define PLANE const int i = get_global_id(1), j = get_global_id(0); if (i >= n || j >= n) return
#define FOUR(step) step step step step
#define MIXED(v) ((((uint)(v) * 0x9E3779B1u >> 15 ^ (v)) * 0x85EBCA77u) >> 7)

PROBE(w_plain) { ITEM; y[i] = 0.5f * x[i] + 1; }

PROBE(w_guarded) { GUARDED; y[i] = 0.5f * y[i] + x[i]; }

PROBE(w_arithmetic) {
    GUARDED;
    float v = x[i], a = v, b = v + 1, c = v + 2, d = v + 3;
    FOUR(a = a * v + 1; b = b * v + 2; c = c * v - 3; d = d * v - 4;)
    y[i] = a * b + c * d;
}

PROBE(w_integers) {
    ITEM;
    uint a = i, b = as_uint(x[i]);
    FOUR(a = (a ^ b >> 7) * 747796405u; b += a << 3 | a >> 29;)
    y[i] = a ^ b;
}

PROBE(w_stencil) {
    PLANE;
    if (i > 0 && j > 0 && i < n - 1 && j < n - 1)
        y[i * n + j] = x[(i - 1) * n + j] + x[(i + 1) * n + j] + x[i * n + j - 1] + x[i * n + j + 1];
}

PROBE(w_divide) { GUARDED; float v = x[i]; y[i] = 1 / v + v / (v + 2) + x[i / m] + i % (m + 1); }

PROBE(w_cheap_calls) {
    GUARDED;
    float v = x[i];
    y[i] = clamp(mad(v, v, fmax(v, 1.0f)), fabs(v - 1), fmin(v, 2.0f)) + x[min(i + 1, n - 1)];
}

PROBE(w_root) { GUARDED; float v = x[i]; y[i] = sqrt(v) + rsqrt(v + 1); }

PROBE(w_exp) { GUARDED; y[i] = exp(-x[i]); }

PROBE(w_log) { GUARDED; y[i] = log(x[i]); }

PROBE(w_trig) { GUARDED; float v = x[i]; y[i] = sin(v) * cos(v + 1); }

PROBE(w_pow) { GUARDED; float v = x[i]; y[i] = pow(v, v + 1); }

PROBE(w_vectors) {
    GUARDED;
    float4 v = ((__global const float4 *)x)[i], a = v * v + 1;
    FOUR(a = a * v.yzwx + v;)
    ((__global float4 *)y)[i] = a;
}

PROBE(w_strided) { GUARDED; y[i] = x[i * m] + x[i * m + 1]; }

PROBE(w_transposed) { PLANE; y[i * n + j] = x[j * n + i]; }

PROBE(w_gather) { GUARDED; y[i] = x[MIXED(i) & (m - 1)]; }

PROBE(w_scatter) { GUARDED; y[MIXED(i) & (m - 1)] = x[i]; }

PROBE(w_branches) {
    GUARDED;
    uint h = MIXED(i);
    if (h & 16) y[i] = x[i] * 2;
    else if (h & 64) y[i + n] = x[i] + 1;
}

PROBE(w_atomic) { GUARDED; atomic_add((__global int *)y + (MIXED(i) & (m - 1)), 1); }

PROBE(w_local_atomic) {
    __local int bins[256];
    ITEM, own = get_local_id(0);
    bins[own] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < m; k++) atomic_inc(bins + (MIXED(i + k * n) & 127));
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = bins[own];
}

PROBE(w_even_loop) {
    ITEM;
    float sum = 0;
    for (int k = 0; k < m; k++) sum += x[k * n + i] * x[k];
    y[i] = sum;
}

PROBE(w_columns) {
    GUARDED;
    float sum = 0;
    for (int k = 0; k < m; k++) sum += x[k * n + i] * x[k];
    y[i] = sum;
}

PROBE(w_rows) {
    GUARDED;
    float sum = 0;
    for (int k = 0; k < m; k++) sum += x[i * m + k] * x[k];
    y[i] = sum;
}

PROBE(w_busy_loop) {
    GUARDED;
    float v = x[i], low = 9, high = 0, sum = 0;
    for (int k = 0; k < m; k++) {
        float d = x[k] - v, e = x[k + 1] * v, s = d * d + e * e;
        low = s < low ? s : low, high = s > high ? s : high, sum += s * d - e;
    }
    y[i] = low + high + sum;
}

PROBE(w_uneven_loop) {
    GUARDED;
    float v = x[i];
    for (int k = MIXED(i) & (m - 1); k >= 0; k--) v = (v * 0.25f + 0.5f) * v * 0.5f + 0.25f;
    y[i] = v;
}

PROBE(w_window) {
    PLANE;
    float sum = 0;
    for (int a = 0; a < m; a++)
        for (int b = 0; b < m; b++) sum += x[min(i + a, n - 1) * n + min(j + b, n - 1)];
    y[i * n + j] = sum;
}

PROBE(w_grid_stride) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) y[i] = 0.5f * x[i] + 1;
}

PROBE(w_tree) {
    __local float part[256];
    ITEM, own = get_local_id(0);
    part[own] = i < n ? x[i] : 0;
    for (int step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step) part[own] += part[own + step];
    }
    if (own == 0) y[get_group_id(0)] = part[0];
}

PROBE(w_exchange) {
    __local float row[258];
    ITEM, own = get_local_id(0);
    row[own + 1] = x[i + 1];
    if (own < 2) row[own * (get_local_size(0) + 1)] = x[i + own * get_local_size(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = row[own] + row[own + 2] - 2 * row[own + 1];
}

PROBE(w_tiles) {
    __local float tile[256];
    ITEM, own = get_local_id(0), items = get_local_size(0);
    float v = x[i], sum = 0;
    for (int start = 0; start < m; start += items) {
        tile[own] = x[start + own];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < items; k++) sum += (tile[k] - v) * (tile[k] + v);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[i] = sum;
}

PROBE(w_blocks) {
    __local float a[8][8], b[8][8];
    const int i = get_global_id(1), j = get_global_id(0), r = get_local_id(1), c = get_local_id(0);
    float sum = 0;
    for (int start = 0; start < m; start += 8) {
        a[r][c] = x[i * n + start + c], b[r][c] = x[(start + r) * n + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 8; k++) sum += a[r][k] * b[k][c];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[i * n + j] = sum;
}

PROBE(w_registers) {
    __local float a[8][32];
    ITEM, own = get_local_id(0);
    float sums[4][4] = {{0}};
    for (int start = 0; start < m; start += 256) {
        for (int k = own; k < 256; k += get_local_size(0)) a[k / 32][k % 32] = x[start + k];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 8; k++) {
            _Pragma("unroll") for (int p = 0; p < 16; p++)
                sums[p / 4][p % 4] += a[k][own / 8 % 8 * 4 + p / 4] * a[7 - k][own % 8 * 4 + p % 4];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    _Pragma("unroll") for (int p = 0; p < 16; p++) y[p * n + i] = sums[p / 4][p % 4];
}

PROBE(w_butterflies) {
    __local float2 held[256];
    ITEM, own = get_local_id(0), items = get_local_size(0);
    float2 a = (float2)(x[i], x[i + n]), b = a.yx + 1, t;
    FOUR(
        FOUR(t = (float2)(b.x * 0.6f - b.y * 0.3f, b.x * 0.3f + b.y * 0.6f); b = a * 0.5f - t; a = a * 0.5f + t;)
        held[2 * own] = a; held[2 * own + 1] = b;
        barrier(CLK_LOCAL_MEM_FENCE);
        a = held[own]; b = held[own + items];
        barrier(CLK_LOCAL_MEM_FENCE);
    )
    y[i] = a.x + a.y + b.x + b.y;
}

PROBE(w_chunks) {
    ITEM;
    for (int k = i * m; k < (i + 1) * m; k++) y[k] = x[k] * x[k] + 0.5f * x[k] + 1;
}

PROBE(w_records) {
    GUARDED;
    const float a = x[4 * i], b = x[4 * i + 1], c = x[4 * i + 2];
    y[3 * i] = a + b, y[3 * i + 1] = a * c, y[3 * i + 2] = b - c;
}

PROBE(w_partners) {
    GUARDED;
    const int other = i ^ m;
    if (other > i) y[i] = x[i] + x[other], y[other] = x[i] - x[other];
}

PROBE(w_long_divisions) {
    GUARDED;
    float v = x[i], sum = 0;
    for (int k = 0; k < m; k++) sum += v / sqrt(x[k] + v);
    y[i] = sum;
}

PROBE(w_serial) {
    ITEM;
    float v = x[i], a = v;
    for (int k = 0; k < m; k++) { FOUR(FOUR(a = a + v;)) }
    y[i] = a;
}

PROBE(w_chase) {
    ITEM;
    int at = i;
    for (int k = 0; k < m; k++) at += n + (x[at] < 0);
    y[i] = at;
}

PROBE(w_cached_chase) {
    ITEM;
    int at = 16 * get_group_id(0) + get_local_id(0) % 16;
    for (int k = 0; k < m; k++) at += 16 * 1031 + (x[at & 0x3FFFF] < 0);
    y[i] = at;
}

PROBE(w_crowded_chase) {
    __local int held[4096];
    ITEM, own = get_local_id(0);
    int at = 16 * get_group_id(0) + own % 16;
    for (int k = 0; k < m; k++) at += 16 * 1031 + (x[at & 0x3FFFF] < 0);
    held[own * m & 4095] = at;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = held[(own ^ 1) * m & 4095];
}

PROBE(w_banks) {
    __local float held[2176];
    ITEM, own = get_local_id(0);
    for (int k = own; k < 2176; k += get_local_size(0)) held[k] = k;
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = x[i];
    for (int k = own * m; k < own * m + 128; k += 4) sum += held[k] + held[k + 1] + held[k + 2] + held[k + 3];
    y[i] = sum;
}

PROBE(w_barriers) {
    __local float held[256];
    ITEM, own = get_local_id(0);
    float v = x[i];
    for (int k = 0; k < m; k++) {
        held[own] = v;
        barrier(CLK_LOCAL_MEM_FENCE);
        v = held[get_local_size(0) - 1 - own];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[i] = v;
}

PROBE(w_local_contended) {
    __local int total[1];
    ITEM;
    if (get_local_id(0) == 0) total[0] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < m; k++) atomic_xchg(total, i + k);
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = total[0];
}

PROBE(w_wide_reads) {
    ITEM;
    __global const float4 *wide = (__global const float4 *)x + i;
    const int step = get_global_size(0);
    float4 sum = 0;
    for (int k = 0; k < m; k++, wide += 4 * step) sum += wide[0] + wide[step] + wide[2 * step] + wide[3 * step];
    y[i] = sum.x + sum.y + sum.z + sum.w;
}

__kernel void w_image(__read_only image2d_t x, __global float4 *y, int n, int m) {
    PLANE;
    y[i * n + j] = read_imagef(x, CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST, (int2)(j + m, i));
}
