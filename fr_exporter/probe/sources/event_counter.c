/* Counts hits and misses of PyTorch's CUDA event cache, which counts nothing itself.
 *
 * libtorch_cuda.so calls c10d::CUDAEventCache::create(bool) through its PLT. Loaded with RTLD_GLOBAL before torch,
 * this library receives those calls and forwards them. An event that the thread has been given before is a hit.
 * On a torch that has no such symbol, nothing ever calls it.
 *
 * It takes no lock and never calls Python, so it is safe under the GIL, without it, and across fork().
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if !defined(__linux__) || !defined(__x86_64__)
#error "create() below relies on the x86-64 calling convention"
#endif

/* These moved into libc in glibc 2.34 under new versions. The first ones let one build load in older images too. */
#ifdef __GLIBC__
__asm__(".symver dladdr, dladdr@GLIBC_2.2.5");
__asm__(".symver dlopen, dlopen@GLIBC_2.2.5");
__asm__(".symver dlsym, dlsym@GLIBC_2.2.5");
__asm__(".symver pthread_getspecific, pthread_getspecific@GLIBC_2.2.5");
__asm__(".symver pthread_key_create, pthread_key_create@GLIBC_2.2.5");
__asm__(".symver pthread_setspecific, pthread_setspecific@GLIBC_2.2.5");
#endif

#define EXPORT __attribute__((visibility("default")))
#define CREATE "_ZN4c10d14CUDAEventCache6createEb"
#define FIRST_SLOTS 256
#define MAX_SLOTS (1 << 20) /* 8 MiB, which only a thread that holds over 262,144 events at once reaches */

/* A std::shared_ptr is returned through a hidden first argument, and starts with the object's address. */
typedef void **(*create_function)(void **result, void *cache, bool timing);

/* The events that one thread has been given. Each thread has its own cache, which frees none while the thread lives. */
struct seen {
    uintptr_t *slots; /* open addressing, at most half full */
    size_t size, used;
    uint64_t misses;
};

static _Atomic(create_function) real_create;
static _Atomic uint64_t hits, misses, pool;
static pthread_key_t seen_key;
static bool have_key;

static uintptr_t *slot_of(const struct seen *seen, uintptr_t event) {
    size_t at = (event * UINT64_C(0x9E3779B97F4A7C15)) >> 32;
    for (;; at++) {
        uintptr_t *slot = &seen->slots[at & (seen->size - 1)];
        if (*slot == event || *slot == 0) return slot;
    }
}

static bool grow(struct seen *seen) {
    struct seen old = *seen;
    size_t size = old.size ? 2 * old.size : FIRST_SLOTS;
    uintptr_t *slots = size <= MAX_SLOTS ? calloc(size, sizeof *slots) : NULL;
    if (!slots) return false;
    seen->slots = slots;
    seen->size = size;
    for (size_t at = 0; at < old.size; at++)
        if (old.slots[at]) *slot_of(seen, old.slots[at]) = old.slots[at];
    free(old.slots);
    return true;
}

static void forget_thread(void *value) {
    struct seen *seen = value;
    pool -= seen->misses;
    free(seen->slots);
    free(seen);
}

static struct seen *this_thread(void) {
    if (!have_key) return NULL;
    struct seen *seen = pthread_getspecific(seen_key);
    if (!seen && (seen = calloc(1, sizeof *seen)) && pthread_setspecific(seen_key, seen) != 0) {
        free(seen);
        return NULL;
    }
    return seen;
}

static void count(uintptr_t event) {
    struct seen *seen = this_thread();
    if (!seen || !event) return;
    if (seen->size && *slot_of(seen, event)) {
        hits++;
        return;
    }
    if (2 * seen->used < seen->size || grow(seen)) {
        *slot_of(seen, event) = event;
        seen->used++;
    }
    seen->misses++;
    pool++;
    misses++;
}

__attribute__((constructor)) static void set_up(void) { have_key = pthread_key_create(&seen_key, forget_thread) == 0; }

/* A lookup by handle searches that library and what it needs, so it never finds this one. The handle is kept. */
static bool bind_in(const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *found = handle ? dlsym(handle, CREATE) : NULL;
    if (found) real_create = (create_function)found;
    return found;
}

/* Whether the torch that is loaded has the function. Calling it early keeps the loader's lock out of a collective. */
EXPORT bool fr_events_bind(void) { return real_create || bind_in("libtorch_cuda.so") || bind_in("libtorch_hip.so"); }

EXPORT void fr_events_read(uint64_t totals[3]) {
    totals[0] = hits;
    totals[1] = misses;
    totals[2] = pool;
}

static void bind_for(void *caller) {
    Dl_info from;
    if (fr_events_bind() || (dladdr(caller, &from) && bind_in(from.dli_fname))) return;
    if ((real_create = (create_function)dlsym(RTLD_NEXT, CREATE))) return;
    /* Nothing in the caller's reach defines it, so without this library the loader would have refused the call. */
    fputs("symbol lookup error: undefined symbol: " CREATE "\n", stderr);
    abort();
}

EXPORT void **create(void **result, void *cache, bool timing) __asm__(CREATE);

void **create(void **result, void *cache, bool timing) {
    if (!real_create) bind_for(__builtin_return_address(0));
    create_function forward = real_create;
    forward(result, cache, timing); /* a C++ exception passes through: there is nothing here to clean up */
    count((uintptr_t)result[0]);
    return result;
}
