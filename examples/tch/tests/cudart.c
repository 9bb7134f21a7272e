/* A stand-in for the few calls of the CUDA runtime that libtorch makes to allocate, since the real
 * runtime does not start on the simulated driver. Each goes to that driver, whose functions it
 * finds as the real one does. It is preloaded, and the real runtime answers every other call. */
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

/* The runtime's error codes are the driver's. Its header needs the compiler's, so it is not used. */
static _Thread_local int current;
static _Thread_local CUresult last_error;

static void *resolved(const char *name) {
    __typeof__(&cuGetProcAddress) resolve = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    void *function = NULL;
    resolve(name, &function, CUDA_VERSION, 0, NULL);
    return function;
}

#define DRIVER(name) ({ static __typeof__(&name) _Atomic known; known ?: (known = resolved(#name)); })

static CUresult noted(CUresult result) {
    if (result != CUDA_SUCCESS) last_error = result;
    return result;
}

/* As the runtime does, makes the device's context on first use. */
static CUresult enter(void) {
    static CUcontext contexts[64];
    CUresult result = DRIVER(cuInit)(0);
    if (!result && !contexts[current]) result = DRIVER(cuDevicePrimaryCtxRetain)(&contexts[current], current);
    return result ? result : DRIVER(cuCtxSetCurrent)(contexts[current]);
}

#define IN_CONTEXT(call) noted(enter() ?: (call))

CUresult cudaGetDeviceCount(int *count) { return noted(DRIVER(cuInit)(0) ?: DRIVER(cuDeviceGetCount)(count)); }
CUresult cudaDriverGetVersion(int *version) { return DRIVER(cuDriverGetVersion)(version); }
CUresult cudaMalloc(CUdeviceptr *block, size_t bytes) { return IN_CONTEXT(DRIVER(cuMemAlloc)(block, bytes)); }
CUresult cudaFree(CUdeviceptr block) { return IN_CONTEXT(block ? DRIVER(cuMemFree)(block) : CUDA_SUCCESS); }
CUresult cudaMemGetInfo(size_t *free, size_t *total) { return IN_CONTEXT(DRIVER(cuMemGetInfo)(free, total)); }

CUresult cudaGetDevice(int *device) {
    *device = current;
    return CUDA_SUCCESS;
}

CUresult cudaSetDevice(int device) {
    current = device;
    return noted(enter());
}

CUresult cudaGetLastError(void) {
    CUresult result = last_error;
    last_error = CUDA_SUCCESS;
    return result;
}

CUresult cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return IN_CONTEXT(DRIVER(cuCtxGetStreamPriorityRange)(least, greatest));
}

CUresult cudaStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return IN_CONTEXT(DRIVER(cuStreamIsCapturing)(stream, status));
}

CUresult cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return DRIVER(cuThreadExchangeStreamCaptureMode)(mode);
}

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* To word an out-of-memory error, libtorch looks up far more of the driver than it calls. */
CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                          unsigned long long flags, int *status) {
    if (DRIVER(cuGetProcAddress)(name, function, version, flags, NULL) || !*function) *function = not_supported;
    *status = 0;
    return CUDA_SUCCESS;
}

/* The start of cudaDeviceProp. */
struct properties {
    char name[256];
    CUuuid uuid;
    char luid[8];
    unsigned luid_device_node_mask;
    size_t total_bytes;
};

CUresult cudaGetDeviceProperties(struct properties *properties, int device) {
    memset(properties, 0, sizeof *properties);
    return noted(DRIVER(cuInit)(0) ?: DRIVER(cuDeviceGetName)(properties->name, sizeof properties->name, device)
                           ?: DRIVER(cuDeviceTotalMem)(&properties->total_bytes, device));
}
