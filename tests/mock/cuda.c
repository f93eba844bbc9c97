/* A stand-in for NVIDIA's driver, which describes the GPU that the environment asks for and runs no kernel. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 801 };

static int setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text ? atoi(text) : usual;
}

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "Mock"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { return *bytes = 1ul << 30, 0; }
int cuGetErrorString(int status, const char **text) { return *text = "the mock refuses", 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) {
    case 16: *value = 100; break;                          /* Multiprocessors. */
    case 38: *value = 40 << 20; break;                     /* Bytes of L2. */
    case 39: *value = 2048; break;                         /* Threads of a multiprocessor. */
    case 75: *value = setting("MOCK_SM", 80) / 10; break;  /* Compute capability. */
    case 76: *value = setting("MOCK_SM", 80) % 10; break;
    case 81: case 82: case 97: *value = 1 << 16; break;    /* Shared memory and registers. */
    default: *value = 0;                                   /* No clusters, cooperative launches or memory pools. */
    }
    return 0;
}

static int blocks, is_busy;

int cuMemPoolCreate(void) { return NOT_SUPPORTED; }
int cuMemAlloc_v2(void **address, size_t bytes) { return blocks++, *address = calloc(bytes, 1), 0; }
int cuMemcpyAsync(void *to, void *from, size_t bytes) { return memmove(to, from, bytes), is_busy = 1, 0; }
int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes) { return memset(to, byte, bytes), is_busy = 1, 0; }
int cuLaunchKernelEx(void) { return is_busy = 1, 0; }
int cuGraphLaunch(void) { return is_busy = 1, 0; }
int cuStreamSynchronize(void) { return is_busy = 0, 0; }

int cuMemFree_v2(void *address) {
    if (is_busy) fputs("memory was freed under queued work\n", stderr);
    return blocks--, free(address), 0;
}

__attribute__((destructor)) static void report_leaks(void) {
    if (blocks) fprintf(stderr, "%d blocks were never freed\n", blocks);
}

int cuStreamIsCapturing(void *stream, int *status) { return *status = 0, 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { return *blocks = 1, 0; }
int cuFuncGetAttribute(int *value) { return *value = 0, 0; }

#define GIVES_A_HANDLE(name) int name(void **handle) { return *handle = &blocks, 0; }
GIVES_A_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_A_HANDLE(cuGraphInstantiateWithFlags)
GIVES_A_HANDLE(cuModuleGetFunction)
GIVES_A_HANDLE(cuModuleLoadData)
GIVES_A_HANDLE(cuStreamCreate)

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuInit)
SUCCEEDS(cuPointerGetAttributes)
SUCCEEDS(cuStreamBeginCapture_v2)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamEndCapture)
