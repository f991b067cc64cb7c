// Makes and frees real WorkNCCL objects. Their events are created lazily, so this needs no GPU.
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

using Work = c10d::ProcessGroupNCCL::WorkNCCL;

extern "C" void* make_work(bool timing, bool cached) {
  at::Device device(at::kCUDA, 0);
  return new Work("0", "default", device, 0, c10d::OpType::ALLREDUCE, 1, false, nullptr, std::nullopt, timing, cached);
}

extern "C" void free_work(void* work) { delete static_cast<Work*>(work); }
