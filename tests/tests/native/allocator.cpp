// An allocator to preload. It never reuses memory, and a block's usable size is the one asked for.
#include <atomic>
#include <cstddef>
#include <cstring>
#include <sys/mman.h>

static char *region;
static std::atomic<size_t> used;

extern "C" {

void *memalign(size_t alignment, size_t bytes) {
    if (!region) region = (char *)mmap(nullptr, size_t(4) << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t start = used.fetch_add(bytes + alignment + 16) + 16;
    char *block = region + (start + alignment - 1) / alignment * alignment;
    memcpy(block - 16, &bytes, sizeof bytes);
    return block;
}

size_t malloc_usable_size(void *block) { return *(size_t *)((char *)block - 16); }
void *malloc(size_t bytes) { return memalign(16, bytes); }
void *calloc(size_t items, size_t each) { return malloc(items * each); }
void *aligned_alloc(size_t alignment, size_t bytes) { return memalign(alignment, bytes); }
void *valloc(size_t bytes) { return memalign(4096, bytes); }
void *pvalloc(size_t bytes) { return valloc(bytes); }
void free(void *) {}

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    *block = memalign(alignment, bytes);
    return 0;
}

void *realloc(void *old, size_t bytes) {
    size_t kept = old ? malloc_usable_size(old) : 0;
    void *block = malloc(bytes);
    return kept ? memcpy(block, old, kept < bytes ? kept : bytes) : block;
}
}
