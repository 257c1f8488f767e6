// What the drivers share. Each is run as `DRIVER OPERATION N` and calls its library once.
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl.h>

#include <random>
#include <string>
#include <vector>

template <class T = float> std::vector<T> uniform(size_t size, double low = 0.5, double high = 1.5) {
    static std::minstd_rand random;
    std::vector<T> values(size);
    for (T &value : values) value = low + (high - low) * random() / random.max();
    return values;
}

// The first device of the first platform.
struct Device {
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;

    Device() {
        cl_platform_id platform;
        if (clGetPlatformIDs(1, &platform, nullptr) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &id, nullptr)) exit(1);
        context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr);
        queue = clCreateCommandQueue(context, id, 0, nullptr);
    }

    template <class T = float> cl_mem buffer(size_t size) {
        return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size * sizeof(T), uniform<T>(size).data(), nullptr);
    }
};
