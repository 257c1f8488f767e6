// An OpenCL layer that saves one launch and ends the process.
//
// CAPTURE_KERNEL is a regular expression for the kernel's name, CAPTURE_SKIP the number of matching launches to
// let pass, and CAPTURE_FOLDER receives launch.json, source.cl, options.txt, and N.before and N.after for the
// buffer that argument N is the first to name. Launches with a global offset, a sub-buffer or an image never match.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <regex>
#include <string>

namespace {

struct Argument {
    size_t size;
    std::string bytes;  // Empty for local memory and for a NULL pointer.
};

const cl_icd_dispatch *next;
cl_icd_dispatch table;
std::map<cl_program, std::string> options;
std::map<cl_kernel, std::map<cl_uint, Argument>> arguments;

template <class T, class Query, class... Keys> T value(Query query, Keys... keys) {
    T result{};
    query(keys..., sizeof result, &result, nullptr);
    return result;
}

template <class Query, class... Keys> std::string text(Query query, Keys... keys) {
    size_t size = 0;
    query(keys..., 0, nullptr, &size);
    std::string result(size, 0);
    query(keys..., size, result.data(), nullptr);
    return result.c_str();
}

std::ofstream file(const std::string &name) { return std::ofstream(getenv("CAPTURE_FOLDER") + ("/" + name)); }

void save(cl_command_queue queue, const std::map<cl_mem, cl_uint> &buffers, const char *suffix) {
    if (next->clFinish(queue)) _Exit(1);
    for (auto [buffer, index] : buffers) {
        std::string bytes(value<size_t>(next->clGetMemObjectInfo, buffer, CL_MEM_SIZE), 0);
        if (next->clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes.size(), bytes.data(), 0, nullptr, nullptr))
            _Exit(1);
        file(std::to_string(index) + suffix) << bytes;
    }
}

template <class T> std::string list(const T *items, size_t count) {
    std::string result;
    for (size_t i = 0; items && i < count; i++) result += (i ? "," : "") + std::to_string(items[i]);
    return "[" + result + "]";
}

// Describes the arguments as JSON and collects their buffers. False if one is not a whole buffer.
bool describe(cl_kernel kernel, std::string &json, std::map<cl_mem, cl_uint> &buffers) {
    for (cl_uint i = 0; i < value<cl_uint>(next->clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS); i++) {
        const auto &[size, bytes] = arguments[kernel][i];
        auto space = value<cl_uint>(next->clGetKernelArgInfo, kernel, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
        json += (i ? ",{" : "{") + ("\"name\":\"" + text(next->clGetKernelArgInfo, kernel, i, CL_KERNEL_ARG_NAME) + '"');
        if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) {
            json += ",\"local_bytes\":" + std::to_string(size);
        } else if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE) {
            json += ",\"bytes\":" + list((const unsigned char *)bytes.data(), size);
        } else if (cl_mem buffer = bytes.empty() ? nullptr : *(const cl_mem *)bytes.data()) {
            if (value<cl_uint>(next->clGetMemObjectInfo, buffer, CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER ||
                value<cl_mem>(next->clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT))
                return false;
            json += ",\"buffer\":" + std::to_string(buffers.emplace(buffer, i).first->second);
        }
        json += "}";
    }
    return true;
}

cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *given,
             void (*notify)(cl_program, void *), void *data) {
    options[program] = given ? given : "";
    return next->clBuildProgram(program, count, devices, (options[program] + " -cl-kernel-arg-info").c_str(), notify, data);
}

cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *bytes) {
    arguments[kernel][index] = {size, bytes ? std::string((const char *)bytes, size) : ""};
    return next->clSetKernelArg(kernel, index, size, bytes);
}

cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset, const size_t *global,
              const size_t *local, cl_uint waits, const cl_event *events, cl_event *event) {
    static int skip = atoi(getenv("CAPTURE_SKIP"));
    auto pass = [&] { return next->clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, waits, events, event); };
    std::string entry = text(next->clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME), args;
    std::map<cl_mem, cl_uint> buffers;
    fprintf(stderr, "launch of %s\n", entry.c_str());
    for (cl_uint i = 0; offset && i < rank; i++)
        if (offset[i]) return pass();
    if (!std::regex_match(entry, std::regex(getenv("CAPTURE_KERNEL"))) || !describe(kernel, args, buffers) || skip-- > 0)
        return pass();

    save(queue, buffers, ".before");
    if (pass()) _Exit(1);
    save(queue, buffers, ".after");
    auto program = value<cl_program>(next->clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
    file("source.cl") << text(next->clGetProgramInfo, program, CL_PROGRAM_SOURCE);
    file("options.txt") << options[program];
    file("launch.json") << "{\"entry\":\"" << entry << "\",\"global\":" << list(global, rank)
                        << ",\"local\":" << list(local, rank) << ",\"args\":[" << args << "]}";
    _Exit(0);
}

}  // namespace

cl_int clGetLayerInfo(cl_layer_info what, size_t size, void *value, size_t *size_ret) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    std::string answer = what == CL_LAYER_NAME ? std::string("capture", 8) : std::string((char *)&version, sizeof version);
    if ((what != CL_LAYER_NAME && what != CL_LAYER_API_VERSION) || (value && size < answer.size())) return CL_INVALID_VALUE;
    if (value) answer.copy((char *)value, answer.size());
    if (size_ret) *size_ret = answer.size();
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint, const cl_icd_dispatch *target, cl_uint *slots, const cl_icd_dispatch **ours) {
    next = target;
    table.clBuildProgram = build;
    table.clSetKernelArg = set_argument;
    table.clEnqueueNDRangeKernel = launch;
    *slots = sizeof table / sizeof(void *);
    *ours = &table;
    return CL_SUCCESS;
}

// Newer loaders, such as the one in pyopencl's wheel, reject a layer that lacks these two.
extern "C" cl_int clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *target, cl_uint *slots,
                                            const cl_icd_dispatch **ours, const cl_ulong *) {
    return clInitLayer(count, target, slots, ours);
}

extern "C" cl_int clDeinitLayer() { return CL_SUCCESS; }
