/* A layer that gives a working driver the quirk that MOCK_QUIRK names. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { GROUP_LIMIT = 24, BUFFER_LIMIT = 1 << 16 };

static const cl_icd_dispatch *next;
static cl_icd_dispatch table;

static int has(const char *quirk) { return !strcmp(getenv("MOCK_QUIRK"), quirk); }

static cl_int platform_info(cl_platform_id platform, cl_uint what, size_t size, void *value, size_t *size_ret) {
    cl_int error = next->clGetPlatformInfo(platform, what, size, value, size_ret);
    /* pyopencl leaves caching to PoCL, which it knows by name. */
    if (value && what == CL_PLATFORM_NAME && has("no cache")) *(char *)value = 'X';
    return error;
}

static cl_int device_info(cl_device_id device, cl_uint what, size_t size, void *value, size_t *size_ret) {
    cl_int error = next->clGetDeviceInfo(device, what, size, value, size_ret);
    if (value && what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && has("small buffers")) *(cl_ulong *)value = BUFFER_LIMIT;
    return error;
}

static cl_context context(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                          void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *error) {
    if (has("exclusive") && flock(open(getenv("MOCK_LOCK"), O_CREAT | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB))
        return *error = CL_DEVICE_NOT_AVAILABLE, NULL;
    return next->clCreateContext(properties, count, devices, notify, data, error);
}

static cl_mem buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error) {
    if (has("small buffers") && size > BUFFER_LIMIT) return *error = CL_INVALID_BUFFER_SIZE, NULL;
    return next->clCreateBuffer(context, flags, size, host, error);
}

static cl_program program(cl_context context, cl_uint count, const char **texts, const size_t *lengths, cl_int *error) {
    if (!has("no barrier")) return next->clCreateProgramWithSource(context, count, texts, lengths, error);
    const char *parts[] = {"#undef barrier\n#define barrier(flags)\n", texts[0]};
    return next->clCreateProgramWithSource(context, 2, parts, NULL, error);
}

static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *devices, const size_t *lengths,
                              const unsigned char **binaries, cl_int *status, cl_int *error) {
    if (has("binaries crash")) abort();
    if (has("binaries hang")) pause();
    return next->clCreateProgramWithBinary(context, count, devices, lengths, binaries, status, error);
}

static cl_int kernel_info(cl_kernel kernel, cl_device_id device, cl_uint what, size_t size, void *value, size_t *ret) {
    cl_int error = next->clGetKernelWorkGroupInfo(kernel, device, what, size, value, ret);
    if (value && what == CL_KERNEL_WORK_GROUP_SIZE && has("small groups")) *(size_t *)value = GROUP_LIMIT;
    return error;
}

static cl_int argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    cl_float4 first = {0};
    if (has("no vectors") && size == sizeof first) value = memcpy(&first, value, sizeof(float));
    return next->clSetKernelArg(kernel, index, size, value);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint waits, const cl_event *list, cl_event *event) {
    if (has("small groups") && local && *local > GROUP_LIMIT) return CL_INVALID_WORK_GROUP_SIZE;
    return next->clEnqueueNDRangeKernel(queue, kernel, rank, has("no offset") ? NULL : offset, global, local, waits,
                                        list, event);
}

static cl_int write_rectangle(cl_command_queue queue, cl_mem buffer, cl_bool blocking, const size_t *origin,
                              const size_t *host_origin, const size_t *region, size_t pitch, size_t slice,
                              size_t host_pitch, size_t host_slice, const void *host, cl_uint waits,
                              const cl_event *list, cl_event *event) {
    return next->clEnqueueWriteBufferRect(queue, buffer, blocking, origin, host_origin, region, pitch, slice,
                                          has("no host pitch") ? 0 : host_pitch, host_slice, host, waits, list, event);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t size, void *value, size_t *size_ret) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (size_ret) *size_ret = sizeof version;
    if (value) memcpy(value, what == CL_LAYER_API_VERSION ? (const void *)&version : "odd", sizeof version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint slots, const cl_icd_dispatch *target, cl_uint *slots_ret, const cl_icd_dispatch **ours) {
    next = target;
    table = (cl_icd_dispatch){
        .clGetPlatformInfo = platform_info, .clGetDeviceInfo = device_info, .clCreateContext = context,
        .clCreateBuffer = buffer, .clCreateProgramWithSource = program, .clGetKernelWorkGroupInfo = kernel_info,
        .clSetKernelArg = argument, .clEnqueueNDRangeKernel = launch, .clEnqueueWriteBufferRect = write_rectangle,
        .clCreateProgramWithBinary = from_binary,
    };
    *slots_ret = sizeof table / sizeof(void *);
    *ours = &table;
    return CL_SUCCESS;
}

/* Newer loaders pass over a layer that lacks these two. */
cl_int clInitLayerWithProperties(cl_uint slots, const cl_icd_dispatch *target, cl_uint *slots_ret,
                                 const cl_icd_dispatch **ours, const void *_) {
    return clInitLayer(slots, target, slots_ret, ours);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
