/* Everyday kernels, of which only the building is timed. */

kernel void stencil(global const float *from, global float *to, int width, int height) {
    const int x = get_global_id(0), y = get_global_id(1);
    if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
    const int at = y * width + x;
    to[at] = 0.25f * (from[at - 1] + from[at + 1] + from[at - width] + from[at + width]);
}

kernel void total(global const float *values, global float *totals, local float *parts, int count) {
    const int own = get_local_id(0);
    float sum = 0;
    for (int at = get_global_id(0); at < count; at += get_global_size(0)) sum += values[at];
    parts[own] = sum;
    for (int step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step) parts[own] += parts[own + step];
    }
    if (own == 0) totals[get_group_id(0)] = parts[0];
}

kernel void product(global const float *left, global const float *right, global float *result, int side) {
    const int column = get_global_id(0), row = get_global_id(1);
    if (row >= side || column >= side) return;
    float sum = 0;
    for (int at = 0; at < side; at++) sum += left[row * side + at] * right[at * side + column];
    result[row * side + column] = sum;
}

kernel void sparse(global const int *starts, global const int *columns, global const float *entries,
                   global const float *vector, global float *result, int rows) {
    const int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int at = starts[row]; at < starts[row + 1]; at++) sum += entries[at] * vector[columns[at]];
    result[row] = sum;
}

kernel void activate(global const float *inputs, global const float *biases, global float *outputs, int width) {
    const int at = get_global_id(0);
    const float value = inputs[at] + biases[at % width];
    outputs[at] = value / (1 + exp(-value));
}

kernel void histogram(global const uchar *pixels, global int *counts, int count) {
    for (int at = get_global_id(0); at < count; at += get_global_size(0)) atomic_inc(counts + pixels[at]);
}
