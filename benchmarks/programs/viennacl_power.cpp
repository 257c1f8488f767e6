// viennacl_power N: ViennaCL's products of a dense N by N matrix and its transpose with a vector, 100 times.
#include "device.h"

#define VIENNACL_WITH_OPENCL
#include <cmath>
#include <viennacl/linalg/norm_2.hpp>
#include <viennacl/linalg/prod.hpp>
#include <viennacl/matrix.hpp>
#include <viennacl/vector.hpp>

int main(int argc, char **argv) {
    const unsigned n = size_argument(argc, argv);
    viennacl::matrix<float> matrix = viennacl::scalar_matrix<float>(n, n, 0.5f);
    viennacl::vector<float> x = viennacl::scalar_vector<float>(n, 1.f), y(n);
    float norm = 0;
    for (int step = 0; step < 100; step++) {
        y = viennacl::linalg::prod(matrix, x);
        x = viennacl::linalg::prod(trans(matrix), y);
        x /= norm = viennacl::linalg::norm_2(x);
    }
    printf("largest singular value %g\n", std::sqrt(norm));
    return !std::isfinite(norm);
}
