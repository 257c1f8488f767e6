// N is the number of transforms in the batch.
#include "common.hpp"

#include <clFFT.h>

#include <map>

int main(int, char **argv) {
    const std::string operation = argv[1];
    const size_t n = std::stoul(argv[2]);
    const std::map<std::string, std::vector<size_t>> shapes = {
        {"radix2", {1024}}, {"mixed_radix", {1000}}, {"real", {2048}}, {"double", {512}}, {"columns", {64, 128}},
        {"inverse_real", {1536}}};
    const auto &shape = shapes.at(operation);
    const size_t points = shape[0] * (shape.size() == 2 ? shape[1] : 1);
    Device d;
    clfftSetupData setup;
    clfftInitSetupData(&setup);
    clfftSetup(&setup);
    clfftPlanHandle plan;
    clfftCreateDefaultPlan(&plan, d.context, clfftDim(shape.size()), shape.data());
    clfftSetResultLocation(plan, CLFFT_OUTOFPLACE);
    clfftSetPlanBatchSize(plan, n);
    cl_mem in, out;
    if (operation == "real") {
        clfftSetLayout(plan, CLFFT_REAL, CLFFT_HERMITIAN_INTERLEAVED);
        clfftSetPlanDistance(plan, points, points / 2 + 1);
        in = d.buffer(n * points), out = d.buffer(n * (points + 2));
    } else if (operation == "inverse_real") {
        clfftSetLayout(plan, CLFFT_HERMITIAN_INTERLEAVED, CLFFT_REAL);
        clfftSetPlanDistance(plan, points / 2 + 1, points);
        in = d.buffer(n * (points + 2)), out = d.buffer(n * points);
    } else if (operation == "double") {
        clfftSetPlanPrecision(plan, CLFFT_DOUBLE);
        in = d.buffer<double>(2 * n * points), out = d.buffer<double>(2 * n * points);
    } else {
        in = d.buffer(2 * n * points), out = d.buffer(2 * n * points);
    }
    const auto direction = operation == "inverse_real" ? CLFFT_BACKWARD : CLFFT_FORWARD;
    clfftEnqueueTransform(plan, direction, 1, &d.queue, 0, nullptr, nullptr, &in, &out, nullptr);
    return clFinish(d.queue);
}
