/* Passes a device off as a GPU that limits the groups of kernels whose names start with MOCK_KERNELS. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdlib.h>
#include <string.h>

static const cl_icd_dispatch *next;
static cl_icd_dispatch table;

static size_t limit_of(cl_kernel kernel) {
    char name[128], *start = getenv("MOCK_KERNELS");
    next->clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    return strncmp(name, start, strlen(start)) ? 1024 : atoi(getenv("MOCK_LIMIT"));
}

static cl_int of_device(cl_device_id device, cl_uint what, size_t size, void *value, size_t *size_ret) {
    cl_int status = next->clGetDeviceInfo(device, what, size, value, size_ret);
    if (value && what == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    return status;
}

static cl_int of_kernel(cl_kernel kernel, cl_device_id device, cl_uint what, size_t size, void *value, size_t *ret) {
    cl_int status = next->clGetKernelWorkGroupInfo(kernel, device, what, size, value, ret);
    if (value && what == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)value = limit_of(kernel);
    return status;
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint waits, const cl_event *list, cl_event *event) {
    size_t items = 1;
    for (cl_uint axis = 0; local && axis < rank; axis++) items *= local[axis];
    if (items > limit_of(kernel)) return CL_INVALID_WORK_GROUP_SIZE;
    return next->clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, waits, list, event);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t size, void *value, size_t *size_ret) {
    if (what != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
    if (value) *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    if (size_ret) *size_ret = sizeof(cl_layer_api_version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint slots, const cl_icd_dispatch *target, cl_uint *slots_ret, const cl_icd_dispatch **ours) {
    next = target;
    table = (cl_icd_dispatch){
        .clGetDeviceInfo = of_device, .clGetKernelWorkGroupInfo = of_kernel, .clEnqueueNDRangeKernel = enqueue};
    *slots_ret = sizeof table / sizeof(void *);
    *ours = &table;
    return CL_SUCCESS;
}

/* The loader in pyopencl's wheel rejects a layer without these two. */
cl_int clInitLayerWithProperties(cl_uint slots, const cl_icd_dispatch *target, cl_uint *slots_ret,
                                 const cl_icd_dispatch **ours, const void *properties) {
    return clInitLayer(slots, target, slots_ret, ours);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
