/* Reaches the driver as the CUDA runtime does: one dlsym, and cuGetProcAddress for the rest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#define MB ((size_t)1 << 20)
#define APART __attribute__((noinline))
#define CHECK(call) do { if (call) abort(); } while (0)

typedef int (*Resolve)(const char *, void *, int, uint64_t, int *);
static Resolve resolve;

/* The real runtime imports these too, and is known by them. */
void imports(void) { dlvsym(dlmopen(LM_ID_BASE, "", RTLD_NOW), "", ""); }

static int (*find(const char *name, int version, uint64_t flags))() {
    int (*function)() = 0;
    CHECK(resolve(name, &function, version, flags, 0) || !function);
    return function;
}

void load_weights(void);

#ifdef EARLY
__attribute__((constructor))
#endif
static void start(void) {
    void *context;
    if (resolve) return;
    resolve = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    resolve = (Resolve)find("cuGetProcAddress", 12000, 0);
    CHECK(find("cuInit", 2000, 0)(0));
    CHECK(find("cuDevicePrimaryCtxRetain", 7000, 0)(&context, 0));
    CHECK(find("cuCtxSetCurrent", 4000, 0)(context));
    load_weights();
}

APART void load_weights(void) {
    uint64_t block;
    CHECK(find("cuMemAlloc", 3020, 0)(&block, 48 * MB));
}

APART void use_scratch(void) {
    const uint64_t per_thread = 2;
    uint64_t block;
    CHECK(find("cuMemAllocAsync", 11020, per_thread)(&block, 16 * MB, NULL));
    CHECK(find("cuMemFreeAsync", 11020, per_thread)(block, NULL));
}

#ifdef BY_NAME
/* As ggml does, beside the runtime. */
int cuMemCreate(uint64_t *, size_t, const int *, uint64_t);
#else
#define cuMemCreate find("cuMemCreate", 10020, 0)
#endif

APART void grow_pool(void) {
    const int on_first_device[8] = {1, 0, 1, 0};
    uint64_t handle;
    CHECK(cuMemCreate(&handle, 4 * MB, on_first_device, (uint64_t)0));
}

int work(void) {
    start();
    grow_pool();
    use_scratch();
    return 0;
}
