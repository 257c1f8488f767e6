// viennacl_cg N: 200 iterations of ViennaCL's conjugate gradients for Poisson's equation on an N by N grid.
#include "device.h"

#define VIENNACL_WITH_OPENCL
#include <cmath>
#include <vector>
#include <viennacl/compressed_matrix.hpp>
#include <viennacl/linalg/cg.hpp>
#include <viennacl/vector.hpp>

int main(int argc, char **argv) {
    const unsigned side = size_argument(argc, argv), n = side * side;
    std::vector<unsigned> starts{0}, columns;
    std::vector<double> values;
    const auto add = [&](unsigned column, double value) { columns.push_back(column), values.push_back(value); };
    for (unsigned i = 0; i < n; i++) {
        if (i >= side) add(i - side, -1);
        if (i % side > 0) add(i - 1, -1);
        add(i, 4);
        if (i % side < side - 1) add(i + 1, -1);
        if (i + side < n) add(i + side, -1);
        starts.push_back(columns.size());
    }
    viennacl::compressed_matrix<double> matrix;
    matrix.set(starts.data(), columns.data(), values.data(), n, n, values.size());
    viennacl::vector<double> rhs = viennacl::scalar_vector<double>(n, 1.0);

    viennacl::linalg::cg_tag solver(0, 200);
    viennacl::vector<double> solution = viennacl::linalg::solve(matrix, rhs, solver);
    std::vector<double> result(n);
    viennacl::fast_copy(solution, result);
    printf("%u iterations, residual %g\n", unsigned(solver.iters()), solver.error());
    return !std::isfinite(solver.error());
}
