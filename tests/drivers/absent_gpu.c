/* A driver that lists one GPU, described by MOCK_* variables, and gives nobody a context on it. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch table;
static struct { cl_icd_dispatch *table; } platform = {&table}, device = {&table};

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ?: otherwise; }

static cl_int answer(const void *data, size_t length, size_t size, void *value, size_t *size_ret) {
    if (size_ret) *size_ret = length;
    if (value && size < length) return CL_INVALID_VALUE;
    if (value) memcpy(value, data, length);
    return CL_SUCCESS;
}
#define TEXT(text) return answer(text, strlen(text) + 1, size, value, size_ret)
#define NUMBER(type, number) return answer(&(type){number}, sizeof(type), size, value, size_ret)

static cl_int platform_info(cl_platform_id _, cl_uint what, size_t size, void *value, size_t *size_ret) {
    if (what == CL_PLATFORM_EXTENSIONS) TEXT("cl_khr_icd");
    if (what == CL_PLATFORM_VERSION) TEXT("OpenCL 1.1 mock");
    TEXT("Mock");
}

static cl_int device_info(cl_device_id _, cl_uint what, size_t size, void *value, size_t *size_ret) {
    unsigned char bytes[24] = {0}, card = atoi(setting("MOCK_CARD", "0"));
    switch (what) {
    case CL_DEVICE_NAME: TEXT("Mock 9000");
    case CL_DEVICE_VENDOR: TEXT(setting("MOCK_VENDOR", "NVIDIA Corporation"));
    case CL_DEVICE_VERSION: case CL_DRIVER_VERSION: TEXT("OpenCL 1.1 mock");
    case CL_DEVICE_EXTENSIONS: TEXT(setting("MOCK_EXTENSIONS", ""));
    case CL_DEVICE_PLATFORM: NUMBER(void *, &platform);
    case CL_DEVICE_TYPE: NUMBER(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_MAX_COMPUTE_UNITS: NUMBER(cl_uint, atoi(setting("MOCK_UNITS", "80")));
    case CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL: NUMBER(cl_uint, atoi(setting("MOCK_EUS", "16")));
    case CL_DEVICE_PCI_BUS_INFO_KHR:
        return answer(&(cl_device_pci_bus_info_khr){.pci_bus = card}, 16, size, value, size_ret);
    case CL_DEVICE_UUID_KHR: bytes[15] = card; return answer(bytes, CL_UUID_SIZE_KHR, size, value, size_ret);
    case 0x4008: NUMBER(cl_uint, card); /* NVIDIA's PCI bus */
    case CL_DEVICE_TOPOLOGY_AMD: bytes[21] = card; return answer(bytes, 24, size, value, size_ret);
    }
    return answer(bytes, value ? size : 4, size, value, size_ret);
}

static cl_int devices(cl_platform_id _, cl_device_type type, cl_uint room, cl_device_id *found, cl_uint *count) {
    if (!(type & CL_DEVICE_TYPE_GPU)) return CL_DEVICE_NOT_FOUND;
    if (found) *found = (cl_device_id)&device;
    if (count) *count = 1;
    return CL_SUCCESS;
}

static cl_context no_context(const cl_context_properties *_, cl_uint count, const cl_device_id *on,
                             void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *error) {
    *error = CL_DEVICE_NOT_AVAILABLE;
    return NULL;
}

static cl_int platforms(cl_uint room, cl_platform_id *found, cl_uint *count) {
    table.clGetPlatformInfo = platform_info;
    table.clGetDeviceIDs = devices;
    table.clGetDeviceInfo = device_info;
    table.clCreateContext = no_context;
    if (found) *found = (cl_platform_id)&platform;
    if (count) *count = 1;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : platforms;
}
