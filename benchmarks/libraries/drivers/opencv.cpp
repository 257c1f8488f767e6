// N is the side of a square 8-bit image.
#include <opencv2/core/ocl.hpp>
#include <opencv2/imgproc.hpp>

int main(int, char **argv) {
    const std::string operation = argv[1];
    const int n = std::stoi(argv[2]);
    cv::Mat pixels(n, n, operation == "rgb_to_gray" ? CV_8UC3 : CV_8UC1);
    cv::randu(pixels, 0, 256);
    cv::UMat in, out;
    pixels.copyTo(in);
    if (operation == "rgb_to_gray") cv::cvtColor(in, out, cv::COLOR_RGB2GRAY);
    if (operation == "resize") cv::resize(in, out, {}, 2, 2, cv::INTER_LINEAR);
    if (operation == "median") cv::medianBlur(in, out, 3);
    if (operation == "histogram") cv::equalizeHist(in, out);
    cv::Mat taps = cv::getGaussianKernel(5, 1, CV_32F);
    if (operation == "filter") cv::filter2D(in, out, -1, taps * taps.t());
    if (operation == "threshold") cv::threshold(in, out, 127, 255, cv::THRESH_BINARY);
    if (operation == "warp_affine") cv::warpAffine(in, out, cv::getRotationMatrix2D({n / 2.f, n / 2.f}, 15, 1), in.size());
    if (operation == "erode") cv::erode(in, out, cv::Mat());
    cv::ocl::finish();
}
