// clblast_power N: four steps of the power method on N vectors at once with CLBlast. Each is a product of
// N by N matrices, a norm that is read back, and a scaling.
#include "device.h"

#include <clblast.h>
#include <cmath>
#include <utility>

int main(int argc, char **argv) {
    using namespace clblast;
    const size_t n = size_argument(argc, argv), count = n * n;
    Device device = first_device();
    float *values = noise(count), norm = 0;
    cl_mem a = floats(device, count, values), x = floats(device, count, values), y = floats(device, count, values);
    cl_mem result = floats(device, 1, nullptr);
    for (int step = 0; step < 4; step++) {
        CHECK(Gemm(Layout::kRowMajor, Transpose::kNo, Transpose::kNo, n, n, n, 1.0f, a, 0, n, x, 0, n, 0.0f, y, 0, n, &device.queue));
        CHECK(Nrm2<float>(count, result, 0, y, 0, 1, &device.queue));
        CHECK(clEnqueueReadBuffer(device.queue, result, CL_TRUE, 0, sizeof norm, &norm, 0, nullptr, nullptr));
        CHECK(Scal(count, 1 / norm, y, 0, 1, &device.queue));
        std::swap(x, y);
    }
    CHECK(clEnqueueReadBuffer(device.queue, x, CL_TRUE, 0, count * sizeof(float), values, 0, nullptr, nullptr));
    printf("growth %g\n", norm);
    return !std::isfinite(norm);
}
