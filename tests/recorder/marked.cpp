// Uses OpenCL's C++ bindings, and marks its ranges. Tests look for the lines that end in a comment.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include "perfmodel.h"

int main() {
    perfmodel_begin("all of it");
    cl::Context context(CL_DEVICE_TYPE_ALL);
    cl::CommandQueue queue(context);
    cl::Kernel kernel(cl::Program(context, "kernel void empty() {}", true), "empty");
    for (int i = 0; i < 3; i++) {
        perfmodel_begin("step");
        queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1); // first
        queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1); // second
        queue.finish(); // wait
        perfmodel_end();
    }
    return 0;
}
