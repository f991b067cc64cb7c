// The true count of nccl2's event pools, against which the estimate is tested. It is preloaded in front of the
// emulated device. A real job must not have this: it stands in front of every CUDA event of the process.
//
// A work records its start and its end event, and is then enqueued. An event that is recorded for the first time is new.
#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

#define ENQUEUE                                                                                            \
  "_ZN4c10d5nccl216ProcessGroupNCCL11enqueueWorkERKN3c1013intrusive_ptrINS0_8WorkNCCLENS2_6detail34intrusive_" \
  "target_default_null_typeIS4_EEEEP11CUstream_st"

static std::mutex lock;
static auto& unrecorded = *new std::unordered_set<void*>;
static thread_local bool last_two_were_new[2];
static std::atomic<long> requests, misses;

static void note_record(void* event) {
  std::lock_guard guard(lock);
  last_two_were_new[0] = last_two_were_new[1];
  last_two_were_new[1] = unrecorded.erase(event);
}

extern "C" {
long pool_requests() { return requests; }
long pool_misses() { return misses; }

int cudaEventCreateWithFlags(void** event, unsigned flags) {
  static auto real = (int (*)(void**, unsigned))dlsym(RTLD_NEXT, __func__);
  int status = real(event, flags);
  std::lock_guard guard(lock);
  unrecorded.insert(*event);
  return status;
}

int cudaEventRecord(void* event, void* stream) {
  static auto real = (int (*)(void*, void*))dlsym(RTLD_NEXT, __func__);
  note_record(event);
  return real(event, stream);
}

int cudaEventRecordWithFlags(void* event, void* stream, unsigned) { return cudaEventRecord(event, stream); }

void enqueue(void* group, void* work, void* stream) __asm__(ENQUEUE);
void enqueue(void* group, void* work, void* stream) {
  static auto real = (decltype(&enqueue))dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), ENQUEUE);
  requests += 2;
  misses += last_two_were_new[0] + last_two_were_new[1];
  real(group, work, stream);
}
}
