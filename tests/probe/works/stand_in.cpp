// Stands in for libtorch_cuda.so where there is none: a per-thread free list behind the same symbol and C++ ABI.
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace c10d {

struct CUDAEventCache : std::enable_shared_from_this<CUDAEventCache> {
#ifdef OTHER_SIGNATURE
  std::shared_ptr<long> create(bool timing, bool external = false);
#else
  std::shared_ptr<long> create(bool timing);
#endif
  ~CUDAEventCache() {
    for (auto& list : spare)
      for (long* event : list) delete event;  // so the next thread's events can have the same addresses
  }
  std::mutex mutex;
  std::vector<long*> spare[2];
  bool broken = false;
};

#ifdef OTHER_SIGNATURE
std::shared_ptr<long> CUDAEventCache::create(bool timing, bool) {
#else
std::shared_ptr<long> CUDAEventCache::create(bool timing) {
#endif
  if (broken) throw std::runtime_error("no event");
  std::lock_guard<std::mutex> held(mutex);
  if (spare[timing].empty()) spare[timing].push_back(new long);
  long* event = spare[timing].back();
  spare[timing].pop_back();
  return std::shared_ptr<long>(event, [cache = shared_from_this(), timing](long* freed) {
    std::lock_guard<std::mutex> held(cache->mutex);
    cache->spare[timing].push_back(freed);
  });
}

}  // namespace c10d

using Work = std::vector<std::shared_ptr<long>>;

extern "C" void* make_work(bool timing, bool cached) {
  thread_local auto cache = std::make_shared<c10d::CUDAEventCache>();
  auto work = new Work;
  for (int event = 0; event < 1 + timing; event++)
    work->push_back(cached ? cache->create(timing) : std::make_shared<long>());
  return work;
}

extern "C" void free_work(void* work) { delete static_cast<Work*>(work); }

extern "C" bool exception_arrives() {
  c10d::CUDAEventCache cache;
  cache.broken = true;
  try {
    cache.create(false);
  } catch (const std::runtime_error&) {
    return true;
  }
  return false;
}
