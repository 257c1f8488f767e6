// What the C and C++ programs share: the first device of the first platform, and checked calls.
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                          \
    do {                                                                     \
        int failure = (int)(call);                                           \
        if (failure) {                                                       \
            fprintf(stderr, "%s:%d: error %d\n", __FILE__, __LINE__, failure); \
            exit(1);                                                         \
        }                                                                    \
    } while (0)

typedef struct {
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
} Device;

static inline size_t size_argument(int argc, char **argv) {
    if (argc == 2 && atol(argv[1]) > 0) return atol(argv[1]);
    fprintf(stderr, "usage: %s N\n", argv[0]);
    exit(2);
}

static inline Device first_device(void) {
    Device device;
    cl_platform_id platform;
    cl_int status;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device.id, NULL));
    device.context = clCreateContext(NULL, 1, &device.id, NULL, NULL, &status);
    CHECK(status);
    device.queue = clCreateCommandQueue(device.context, device.id, 0, &status);
    CHECK(status);
    return device;
}

static inline cl_program build(Device device, const char *source) {
    cl_int status;
    cl_program program = clCreateProgramWithSource(device.context, 1, &source, NULL, &status);
    CHECK(status);
    CHECK(clBuildProgram(program, 1, &device.id, "", NULL, NULL));
    return program;
}

// A buffer that holds `values`, or nothing yet if they are NULL.
static inline cl_mem floats(Device device, size_t count, const float *values) {
    cl_int status;
    cl_mem buffer = clCreateBuffer(device.context, CL_MEM_READ_WRITE, count * sizeof(float), NULL, &status);
    CHECK(status);
    if (values) CHECK(clEnqueueWriteBuffer(device.queue, buffer, CL_TRUE, 0, count * sizeof(float), values, 0, NULL, NULL));
    return buffer;
}

// Pseudo-random numbers between -0.5 and 0.5, the same in every run.
static inline float *noise(size_t count) {
    static unsigned state = 1;
    float *values = (float *)malloc(count * sizeof(float));
    CHECK(!values);
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525u + 1013904223u;
        values[i] = (state >> 8) / 16777216.0f - 0.5f;
    }
    return values;
}
