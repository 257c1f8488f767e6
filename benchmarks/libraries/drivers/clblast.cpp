#include "common.hpp"

#include <clblast.h>

using namespace clblast;

int main(int, char **argv) {
    const std::string operation = argv[1];
    const size_t n = std::stoul(argv[2]);
    Device d;
    const auto layout = Layout::kColMajor;
    const auto no = Transpose::kNo, yes = Transpose::kYes;
    if (operation == "gemm" || operation == "gemm_direct") {
        // CLBlast chooses between its two kernels by size. This keeps one kernel at every size.
        size_t threshold = operation == "gemm" ? 1 : 4096;
        OverrideParameters(d.id, "GemmRoutine", Precision::kSingle, {{"XGEMM_MIN_INDIRECT_SIZE", threshold}});
        // One work-group of Xgemm covers 64 rows, and a small instance should have several.
        const size_t m = operation == "gemm" ? std::max<size_t>(n, 128) : n;
        Gemm(layout, no, operation == "gemm" ? yes : no, m, n, n, 1.5f, d.buffer(m * n), 0, m, d.buffer(n * n), 0, n, 0.5f,
             d.buffer(m * n), 0, m, &d.queue);
    }
    if (operation == "gemv")
        Gemv(layout, no, n, n, 1.5f, d.buffer(n * n), 0, n, d.buffer(n), 0, 1, 0.5f, d.buffer(n), 0, 1, &d.queue);
    if (operation == "axpy") Axpy(n, 1.5f, d.buffer(n), 0, 1, d.buffer(n), 0, 1, &d.queue);
    if (operation == "dot") Dot<float>(n, d.buffer(1), 0, d.buffer(n), 0, 1, d.buffer(n), 0, 1, &d.queue);
    if (operation == "transpose") Omatcopy(layout, yes, n, n, 1.5f, d.buffer(n * n), 0, n, d.buffer(n * n), 0, n, &d.queue);
    if (operation == "ger") Ger(layout, n, n, 1.5f, d.buffer(n), 0, 1, d.buffer(n), 0, 1, d.buffer(n * n), 0, n, &d.queue);
    if (operation == "amax") Amax<float>(n, d.buffer<unsigned>(1), 0, d.buffer(n), 0, 1, &d.queue);
    return clFinish(d.queue);
}
