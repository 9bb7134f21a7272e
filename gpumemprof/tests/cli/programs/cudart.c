/* Has the real CUDA runtime resolve the driver's functions, and searches its data for them. It gets
 * no further on the simulated driver, which has no private export tables. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int cudaGetDeviceCount(int *);

struct search { void *runtime, *wanted; int found; };

static int visit(struct dl_phdr_info *module, size_t size, void *data) {
    struct search *search = data;
    if ((void *)module->dlpi_addr != search->runtime) return 0;
    for (const ElfW(Phdr) *it = module->dlpi_phdr; it < module->dlpi_phdr + module->dlpi_phnum; it++) {
        if (it->p_type != PT_LOAD || !(it->p_flags & PF_W)) continue;
        void **words = (void **)((module->dlpi_addr + it->p_vaddr + 7) & ~7ul);
        for (size_t at = 0; at + 1 < it->p_memsz / 8; at++) search->found += words[at] == search->wanted;
    }
    return 1;
}

static int holds(void *function) {
    Dl_info runtime;
    dladdr(cudaGetDeviceCount, &runtime);
    struct search search = {runtime.dli_fbase, function};
    dl_iterate_phdr(visit, &search);
    return search.found;
}

/* The number of functions for which the runtime has no hook, or has the driver's own. */
int work(void) {
    const char *names[] = {
        "cuGetProcAddress_v2", "cuMemAlloc_v2", "cuMemAllocPitch_v2", "cuMemAllocManaged", "cuMemFree_v2",
        "cuMemHostAlloc", "cuMemFreeHost", "cuMemHostRegister_v2", "cuMemHostUnregister",
        "cuMemAllocAsync", "cuMemAllocAsync_ptsz", "cuMemFreeAsync", "cuMemFreeAsync_ptsz",
        "cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz", "cuMemPoolCreate", "cuMemPoolDestroy",
        "cuDeviceGetMemPool", "cuDeviceGetDefaultMemPool", "cuDeviceSetMemPool",
        "cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset",
        "cuStreamSynchronize", "cuStreamSynchronize_ptsz",
        "cuStreamBeginCapture_v2", "cuStreamBeginCapture_v2_ptsz", "cuStreamEndCapture",
    };
    int count, wrong = 0;
    cudaGetDeviceCount(&count);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *(*own)(void *, const char *) = dlvsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym", "GLIBC_2.2.5");
    for (const char **name = names; name < names + sizeof names / sizeof *names; name++) {
        int hooks = holds(dlsym(driver, *name)), reals = holds(own(driver, *name));
        if (hooks && !reals) continue;
        fprintf(stderr, "%s: as found %d, the driver's own %d\n", *name, hooks, reals);
        wrong++;
    }
    return wrong;
}
