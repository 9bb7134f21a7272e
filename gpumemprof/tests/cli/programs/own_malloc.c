// An allocator in the executable, which maps memory while it holds its lock.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *malloc(size_t bytes) {
    pthread_mutex_lock(&lock);
    size_t *block = mmap(NULL, bytes + 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_unlock(&lock);
    *block = bytes;
    return block + 2;
}

void free(void *block) {
    if (block) munmap((size_t *)block - 2, ((size_t *)block)[-2] + 16);
}

void *calloc(size_t items, size_t each) { return malloc(items * each); }

void *realloc(void *old, size_t bytes) {
    void *new = malloc(bytes);
    if (old) memcpy(new, old, bytes < ((size_t *)old)[-2] ? bytes : ((size_t *)old)[-2]);
    free(old);
    return new;
}
