// boost_sort N: transforms, sorts, scans and counts N numbers with Boost.Compute.
#include "device.h"

#include <boost/compute/algorithm/count_if.hpp>
#include <boost/compute/algorithm/inclusive_scan.hpp>
#include <boost/compute/algorithm/is_sorted.hpp>
#include <boost/compute/algorithm/sort.hpp>
#include <boost/compute/algorithm/transform.hpp>
#include <boost/compute/container/vector.hpp>
#include <boost/compute/lambda.hpp>

int main(int argc, char **argv) {
    namespace compute = boost::compute;
    using compute::lambda::_1;
    const size_t n = size_argument(argc, argv);
    const float *values = noise(n);
    compute::command_queue queue(first_device().queue);
    compute::vector<float> x(values, values + n, queue), sums(n, queue.get_context());
    compute::transform(x.begin(), x.end(), x.begin(), sqrt(_1 * _1 + 1.0f), queue);
    compute::sort(x.begin(), x.end(), queue);
    compute::inclusive_scan(x.begin(), x.end(), sums.begin(), queue);
    printf("%zu sums are below half\n", compute::count_if(sums.begin(), sums.end(), _1 < n / 2.0f, queue));
    return !compute::is_sorted(x.begin(), x.end(), queue);
}
