// gram_schmidt N: orthonormalises the columns of a row-major N by N matrix, with three launches a column.
// Every kernel walks down columns, so its accesses are a row apart.
#include "device.h"

#include <math.h>

static const char *SOURCE =
    "kernel void column_norm(global float *a, global float *r, int n, int k) {\n"
    "    float sum = 0;\n"
    "    for (int i = 0; i < n; i++) sum += a[i * n + k] * a[i * n + k];\n"
    "    r[k * n + k] = sqrt(sum);\n"
    "}\n"
    "kernel void scale_column(global float *a, global float *r, int n, int k) {\n"
    "    int i = get_global_id(0);\n"
    "    if (i < n) a[i * n + k] /= r[k * n + k];\n"
    "}\n"
    "kernel void project_out(global float *a, global float *r, int n, int k) {\n"
    "    int j = get_global_id(0);\n"
    "    if (j <= k || j >= n) return;\n"
    "    float sum = 0;\n"
    "    for (int i = 0; i < n; i++) sum += a[i * n + k] * a[i * n + j];\n"
    "    r[k * n + j] = sum;\n"
    "    for (int i = 0; i < n; i++) a[i * n + j] -= sum * a[i * n + k];\n"
    "}\n";

int main(int argc, char **argv) {
    const int n = size_argument(argc, argv);
    const size_t count = (size_t)n * n, one = 1, local = 32, all = (n + local - 1) / local * local;
    float *a = noise(count);
    for (size_t i = 0; i < count; i += n + 1) a[i] += sqrt(n);

    Device device = first_device();
    cl_program program = build(device, SOURCE);
    cl_kernel kernels[] = {
        clCreateKernel(program, "column_norm", NULL),
        clCreateKernel(program, "scale_column", NULL),
        clCreateKernel(program, "project_out", NULL),
    };
    cl_mem matrix = floats(device, count, a), triangle = floats(device, count, NULL);
    for (int i = 0; i < 3; i++) {
        CHECK(clSetKernelArg(kernels[i], 0, sizeof matrix, &matrix));
        CHECK(clSetKernelArg(kernels[i], 1, sizeof triangle, &triangle));
        CHECK(clSetKernelArg(kernels[i], 2, sizeof n, &n));
    }
    for (int k = 0; k < n; k++) {
        for (int i = 0; i < 3; i++) CHECK(clSetKernelArg(kernels[i], 3, sizeof k, &k));
        CHECK(clEnqueueNDRangeKernel(device.queue, kernels[0], 1, NULL, &one, &one, 0, NULL, NULL));
        CHECK(clEnqueueNDRangeKernel(device.queue, kernels[1], 1, NULL, &all, &local, 0, NULL, NULL));
        CHECK(clEnqueueNDRangeKernel(device.queue, kernels[2], 1, NULL, &all, &local, 0, NULL, NULL));
    }
    CHECK(clEnqueueReadBuffer(device.queue, matrix, CL_TRUE, 0, count * sizeof(float), a, 0, NULL, NULL));

    double overlap = 0;
    for (size_t row = 0; row < count; row += n) overlap += a[row] * a[row + n - 1];
    printf("first column . last column = %g\n", overlap);
    return n > 1 && !(fabs(overlap) < 1e-3);
}
