#include "common.hpp"

#include <boost/compute/algorithm/count_if.hpp>
#include <boost/compute/algorithm/detail/radix_sort.hpp>
#include <boost/compute/algorithm/gather.hpp>
#include <boost/compute/algorithm/inclusive_scan.hpp>
#include <boost/compute/algorithm/reduce.hpp>
#include <boost/compute/algorithm/transform.hpp>
#include <boost/compute/container/vector.hpp>
#include <boost/compute/lambda.hpp>

namespace compute = boost::compute;

int main(int, char **argv) {
    const std::string operation = argv[1];
    const size_t n = std::stoul(argv[2]);
    compute::command_queue queue(Device().queue);
    compute::vector<float> x(uniform(n), queue), y(n, queue.get_context());
    using compute::lambda::_1;
    float sum;
    if (operation == "transform") compute::transform(x.begin(), x.end(), y.begin(), sqrt(_1 * _1 + 1.0f), queue);
    if (operation == "reduce") compute::reduce(x.begin(), x.end(), &sum, queue);
    if (operation == "scan") compute::inclusive_scan(x.begin(), x.end(), y.begin(), queue);
    if (operation == "radix_count" || operation == "radix_scatter") {
        // compute::sort would choose a merge sort on a CPU.
        compute::vector<unsigned> keys(uniform<unsigned>(n, 0, 1 << 30), queue);
        compute::detail::radix_sort(keys.begin(), keys.end(), queue);
    }
    if (operation == "gather") {
        compute::vector<int> indices(uniform<int>(n, 0, n - 1), queue);
        compute::gather(indices.begin(), indices.end(), x.begin(), y.begin(), queue);
    }
    if (operation == "count_if") compute::count_if(x.begin(), x.end(), _1 > 1.0f, queue);
    queue.finish();
}
