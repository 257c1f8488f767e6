// opencv_edges N: finds the edges in ten turned views of an N by N picture, with OpenCV's UMat.
// OpenCV takes only a GPU unless OPENCV_OPENCL_DEVICE names another kind.
#include <cstdio>
#include <cstdlib>
#include <opencv2/core/ocl.hpp>
#include <opencv2/imgproc.hpp>

int main(int argc, char **argv) {
    const int n = argc == 2 ? std::atoi(argv[1]) : 0;
    if (n < 1) return std::fprintf(stderr, "usage: %s N\n", argv[0]), 2;
    if (!cv::ocl::useOpenCL()) return std::fprintf(stderr, "OpenCV found no OpenCL device\n"), 1;
    cv::Mat pixels(n, n, CV_8UC3);
    cv::randu(pixels, 0, 256);
    cv::UMat picture, turned, gray, smooth, dx, dy, slope, edges, thick;
    pixels.copyTo(picture);
    long found = 0;
    for (int view = 0; view < 10; view++) {
        cv::warpAffine(picture, turned, cv::getRotationMatrix2D({n / 2.f, n / 2.f}, view + 1, 1), picture.size());
        cv::cvtColor(turned, gray, cv::COLOR_BGR2GRAY);
        cv::medianBlur(gray, smooth, 3);
        cv::Sobel(smooth, dx, CV_32F, 1, 0);
        cv::Sobel(smooth, dy, CV_32F, 0, 1);
        cv::magnitude(dx, dy, slope);
        cv::compare(slope, 100, edges, cv::CMP_GT);
        cv::dilate(edges, thick, cv::Mat());
        found += cv::countNonZero(thick);
    }
    std::printf("%ld pixels on edges\n", found);
    return !found;
}
