// gauss N: solves N equations by Gaussian elimination. Each column takes two launches, each followed by clFinish,
// which makes 2N - 2 launches.
#include "device.h"

#include <math.h>

static const char *SOURCE =
    "kernel void multipliers(global const float *a, global float *m, int n, int column) {\n"
    "    int row = column + 1 + get_global_id(0);\n"
    "    if (row < n) m[row] = a[row * (n + 1) + column] / a[column * (n + 1) + column];\n"
    "}\n"
    "kernel void eliminate(global float *a, global const float *m, int n, int column) {\n"
    "    int j = column + get_global_id(0), row = column + 1 + get_global_id(1);\n"
    "    if (j <= n) a[row * (n + 1) + j] -= m[row] * a[column * (n + 1) + j];\n"
    "}\n";

static size_t whole_groups(size_t items) { return (items + 63) / 64 * 64; }

int main(int argc, char **argv) {
    const int n = size_argument(argc, argv);
    const size_t width = n + 1;
    // The diagonal dominates, so no pivoting is needed. The last column makes every unknown 1.
    float *a = noise(n * width), *x = malloc(n * sizeof(float));
    for (int i = 0; i < n; i++) {
        double sum = 0;
        a[i * width + i] += n;
        for (int j = 0; j < n; j++) sum += a[i * width + j];
        a[i * width + n] = sum;
    }

    Device device = first_device();
    cl_program program = build(device, SOURCE);
    cl_kernel kernels[] = {clCreateKernel(program, "multipliers", NULL), clCreateKernel(program, "eliminate", NULL)};
    cl_mem matrix = floats(device, n * width, a), factors = floats(device, n, NULL);
    for (int k = 0; k < 2; k++) {
        CHECK(clSetKernelArg(kernels[k], 0, sizeof matrix, &matrix));
        CHECK(clSetKernelArg(kernels[k], 1, sizeof factors, &factors));
        CHECK(clSetKernelArg(kernels[k], 2, sizeof n, &n));
    }
    for (int column = 0; column < n - 1; column++) {
        const size_t below = n - 1 - column, local[] = {64, 1};
        const size_t rows = whole_groups(below), block[] = {whole_groups(width - column), below};
        CHECK(clSetKernelArg(kernels[0], 3, sizeof column, &column));
        CHECK(clEnqueueNDRangeKernel(device.queue, kernels[0], 1, NULL, &rows, local, 0, NULL, NULL));
        CHECK(clFinish(device.queue));
        CHECK(clSetKernelArg(kernels[1], 3, sizeof column, &column));
        CHECK(clEnqueueNDRangeKernel(device.queue, kernels[1], 2, NULL, block, local, 0, NULL, NULL));
        CHECK(clFinish(device.queue));
    }
    CHECK(clEnqueueReadBuffer(device.queue, matrix, CL_TRUE, 0, n * width * sizeof(float), a, 0, NULL, NULL));

    for (int i = n - 1; i >= 0; i--) {
        double rest = a[i * width + n];
        for (int j = i + 1; j < n; j++) rest -= a[i * width + j] * x[j];
        x[i] = rest / a[i * width + i];
    }
    printf("x[0] = %g\n", x[0]);
    return !(fabs(x[0] - 1) < 1e-2);
}
