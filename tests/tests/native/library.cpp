// A library that allocates as C and C++ do, and knows nothing of the profiler.
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <new>
#include <pthread.h>

static void *from_constructor;

__attribute__((constructor)) static void start() { from_constructor = malloc(1 << 20); }

extern "C" {

void *take_from_constructor() { return from_constructor; }

// Allocates in the way with this number, or returns null past the last.
void *allocate(int way, size_t bytes) {
    void *block = nullptr;
    switch (way) {
    case 0: return malloc(bytes);
    case 1: return calloc(bytes / 4, 4);
    case 2: return realloc(nullptr, bytes);
    case 3: return reallocarray(nullptr, bytes / 4, 4);
    case 4: return memalign(256, bytes);
    case 5: return aligned_alloc(64, bytes);
    case 6: return posix_memalign(&block, 64, bytes) == 0 ? block : nullptr;
    case 7: return valloc(bytes);
    case 8: return pvalloc(bytes);
    case 9: return operator new(bytes);
    case 10: return operator new(bytes, std::align_val_t(128));
    default: return nullptr;
    }
}

void release(int way, void *block) {
    switch (way) {
    case 9: return operator delete(block);
    case 10: return operator delete(block, std::align_val_t(128));
    default: return free(block);
    }
}

static void *work(void *) {
    pthread_setname_np(pthread_self(), "c-worker");
    free(malloc(8 << 20));
    return malloc(100);
}

// Runs a thread that Rust has never heard of, and returns the block that it leaves.
void *on_own_thread() {
    pthread_t thread;
    void *block = nullptr;
    pthread_create(&thread, nullptr, work, nullptr);
    pthread_join(thread, &block);
    return block;
}
}
