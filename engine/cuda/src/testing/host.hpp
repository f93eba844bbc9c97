// Enough of CUDA to run generated kernels on the host. A block's threads are fibers, and a warp runs as far as it can
// before the next has a turn, so a missing barrier shows.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
#define __float2int_rz int
#define __double2int_rz int
#define __float2ll_rz long
#define __double2ll_rz long

// The prelude's assembly is dropped, and those of its functions that tests reach are defined again.
#define asm(...)
#define fast_exp2 unused_exp2
#define fast_reciprocal unused_reciprocal
#define fast_exp unused_exp
#define fast_divide unused_divide
#define branchless_tanh unused_tanh
#define fast_tanh unused_fast_tanh
#include "prelude.cuh"
#define fast_exp expf
#define fast_divide(a, b) ((a) / (b))
#define branchless_tanh tanhf
#define fast_tanh tanhf

struct Barrier {
    unsigned arrived, generation;
};

static void* fibers[1024][5];
static void* scheduler[5];
static Barrier block_barrier, warp_barriers[32];

// `swapcontext` would make a system call each time.
[[gnu::noinline]] static void resume(void** fiber) { __builtin_longjmp(fiber, 1); }
[[gnu::noinline]] static void yield() {
    if (!__builtin_setjmp(fibers[threadIdx.x])) resume(scheduler);
}

static bool has_advanced;

static void arrive(Barrier& barrier, unsigned members) {
    const unsigned generation = barrier.generation;
    if (++barrier.arrived == members) barrier = {0, generation + 1};
    for (has_advanced = true; barrier.generation == generation;) yield();
}

static void __syncthreads() { arrive(block_barrier, blockDim.x); }

static void __syncwarp() { arrive(warp_barriers[threadIdx.x / 32], 32); }

// What each lane of the warp offers.
template <class T> const T* exchange(T value) {
    static T offered[2][1024];
    const unsigned warp = threadIdx.x / 32;
    T* lanes = offered[warp_barriers[warp].generation % 2] + 32 * warp;
    lanes[threadIdx.x % 32] = value;
    arrive(warp_barriers[warp], min(32u, blockDim.x - 32 * warp));
    return lanes;
}

template <class T> T __shfl_xor_sync(u32, T value, u32 bit) { return exchange(value)[threadIdx.x % 32 ^ bit]; }

static void (*kernel)(const u64*);
static const u64* parameters;
static bool has_ended[1024];
static unsigned running;

[[gnu::noinline]] static void take_turn(ucontext_t* first) {
    if (!__builtin_setjmp(scheduler)) first ? void(setcontext(first)) : resume(fibers[threadIdx.x]);
}

static void run_block() {
    static char stacks[1024][64 << 10];
    for (running = blockDim.x, threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
        ucontext_t start;
        getcontext(&start);
        start.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
        makecontext(&start, [] { yield(), kernel(parameters), has_ended[threadIdx.x] = true, --running, yield(); }, 0);
        has_ended[threadIdx.x] = false;
        take_turn(&start);
    }
    for (unsigned first = 0; running; first = has_advanced ? first : first + 32 < blockDim.x ? first + 32 : 0) {
        has_advanced = false;
        for (threadIdx.x = first; threadIdx.x < min(first + 32, blockDim.x); ++threadIdx.x)
            if (!has_ended[threadIdx.x]) take_turn(nullptr);
    }
}

static void launch(void (*function)(const u64*), uint4 (&shared)[16 << 10], const u64* words, const u32* shape) {
    kernel = function, parameters = words, gridDim = {shape[0], shape[1]}, blockDim.x = shape[2];
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) memset(shared, 0xff, shape[3]), run_block();
}
