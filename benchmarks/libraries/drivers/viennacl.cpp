#include "common.hpp"

#define VIENNACL_WITH_OPENCL
#include <viennacl/compressed_matrix.hpp>
#include <viennacl/ell_matrix.hpp>
#include <viennacl/linalg/inner_prod.hpp>
#include <viennacl/linalg/norm_2.hpp>
#include <viennacl/linalg/prod.hpp>
#include <viennacl/matrix.hpp>
#include <viennacl/vector.hpp>

using Vector = viennacl::vector<float>;

Vector filled(size_t n) {
    Vector vector(n);
    viennacl::fast_copy(uniform(n), vector);
    return vector;
}

void fill(viennacl::matrix<float> &matrix) {
    auto values = uniform(matrix.internal_size());
    viennacl::fast_copy(values.data(), values.data() + values.size(), matrix);
}

// Multiplies by the five-point Laplacian of a square grid.
template <class Matrix> void spmv(unsigned side) {
    const unsigned n = side * side;
    std::vector<std::map<unsigned, float>> rows(n);
    for (unsigned i = 0; i < n; i++) {
        rows[i][i] = 4;
        if (i % side > 0) rows[i][i - 1] = -1;
        if (i % side < side - 1) rows[i][i + 1] = -1;
        if (i >= side) rows[i][i - side] = -1;
        if (i + side < n) rows[i][i + side] = -1;
    }
    Matrix matrix;
    viennacl::copy(rows, matrix);
    Vector x = filled(n), y = viennacl::linalg::prod(matrix, x);
}

int main(int, char **argv) {
    const std::string operation = argv[1];
    const size_t n = std::stoul(argv[2]);
    if (operation == "csr_spmv") spmv<viennacl::compressed_matrix<float>>(n);
    if (operation == "ell_spmv") spmv<viennacl::ell_matrix<float>>(n);
    Vector x = filled(n), y = filled(n), z(n);
    if (operation == "axpby") z = 1.5f * x + 0.5f * y;
    if (operation == "dot") z[0] = float(viennacl::linalg::inner_prod(x, y));
    if (operation == "norm") z[0] = float(viennacl::linalg::norm_2(x));
    if (operation == "gemv") {
        viennacl::matrix<float> matrix(n, n);
        fill(matrix);
        z = viennacl::linalg::prod(matrix, x);
    }
    if (operation == "matmul") {
        viennacl::matrix<float> a(n, n), b(n, n), c(n, n);
        fill(a), fill(b);
        c = viennacl::linalg::prod(a, b);
    }
    viennacl::backend::finish();
}
