// clfft_2d N: ten forward and inverse transforms of an N by N complex image with clFFT.
// N's prime factors must be at most 13.
#include "device.h"

#include <clFFT.h>
#include <cmath>
#include <initializer_list>

int main(int argc, char **argv) {
    const size_t n = size_argument(argc, argv), shape[] = {n, n}, count = 2 * n * n;
    float *values = noise(count);
    const float first = values[0];
    Device device = first_device();
    cl_mem image = floats(device, count, values);

    clfftSetupData setup;
    clfftPlanHandle plan;
    CHECK(clfftInitSetupData(&setup));
    CHECK(clfftSetup(&setup));
    CHECK(clfftCreateDefaultPlan(&plan, device.context, CLFFT_2D, shape));
    CHECK(clfftBakePlan(plan, 1, &device.queue, nullptr, nullptr));
    for (int step = 0; step < 10; step++)
        for (clfftDirection direction : {CLFFT_FORWARD, CLFFT_BACKWARD})
            CHECK(clfftEnqueueTransform(plan, direction, 1, &device.queue, 0, nullptr, nullptr, &image, nullptr, nullptr));
    CHECK(clEnqueueReadBuffer(device.queue, image, CL_TRUE, 0, count * sizeof(float), values, 0, nullptr, nullptr));
    CHECK(clfftDestroyPlan(&plan));
    CHECK(clfftTeardown());
    printf("%g came back as %g\n", first, values[0]);
    return !(std::fabs(values[0] - first) < 1e-3);
}
