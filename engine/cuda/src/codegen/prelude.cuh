// What every generated kernel may use. NVRTC comes with no headers, so this needs none.
#pragma once

#define INLINE __device__ __forceinline__
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; ++index)

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

// A kernel may be launched early, while the one before still runs. This waits for that, and lets the next launch.
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Half types, held as their bits. A pair has its first element in the low half.

INLINE float from_f16(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE u16 to_f16(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

INLINE float from_bf16(u16 bits) { return __uint_as_float(u32(bits) << 16); }

#if __CUDA_ARCH__ >= 800
INLINE u32 pair_f16(float low, float high) {
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

INLINE u32 pair_bf16(float low, float high) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

INLINE u16 to_bf16(float x) { return u16(pair_bf16(x, 0.0f)); }
#else
INLINE u16 to_bf16(float x) {
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE u32 pair_f16(float low, float high) { return to_f16(low) | u32(to_f16(high)) << 16; }
INLINE u32 pair_bf16(float low, float high) { return to_bf16(low) | u32(to_bf16(high)) << 16; }
#endif

// Integers wrap, and dividing by zero gives zero.

template <class T> INLINE T wrapping_add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> INLINE T wrapping_sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> INLINE T wrapping_mul(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> INLINE T wrapping_neg(T a) { return T(0 - u64(a)); }
template <class T> INLINE T wrapping_abs(T a) { return i64(a) < 0 ? wrapping_neg(a) : a; }
template <class T> INLINE T quotient(T a, T b) { return b == 0 ? T(0) : i64(b) == -1 ? wrapping_neg(a) : T(a / b); }
template <class T> INLINE T modulus(T a, T b) { return b == 0 || i64(b) == -1 ? T(0) : T(a % b); }

// Floats round toward zero and saturate, and NaN becomes zero.

INLINE i32 saturate_i32(float x) { return x != x ? 0 : __float2int_rz(x); }
INLINE i32 saturate_i32(double x) { return x != x ? 0 : __double2int_rz(x); }
INLINE i64 saturate_i64(float x) { return x != x ? 0 : __float2ll_rz(x); }
INLINE i64 saturate_i64(double x) { return x != x ? 0 : __double2ll_rz(x); }
template <class T> INLINE i8 saturate_i8(T x) { return i8(min(max(saturate_i32(x), -128), 127)); }
template <class T> INLINE i16 saturate_i16(T x) { return i16(min(max(saturate_i32(x), -32768), 32767)); }
template <class T> INLINE u16 saturate_u16(T x) { return u16(min(max(saturate_i32(x), 0), 65535)); }
template <class T> INLINE u32 saturate_u32(T x) { return u32(min(max(saturate_i64(x), 0ll), 0xffffffffll)); }
template <class T> INLINE u8 saturate_u8(T x) { return u8(min(max(saturate_i32(x), 0), 255)); }

// NaN if either operand is.

template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// Comparing and selecting takes several times as long, which a recurrence waits for at every step.
#if __CUDA_ARCH__ >= 800
INLINE float maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// Single instructions, good to an ulp or two. They flush subnormal numbers to zero.

INLINE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float fast_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Good to a few ulp without a branch, as `expf` already is.

INLINE float sigmoid(float x) { return fast_reciprocal(1.0f + expf(-x)); }
INLINE double sigmoid(double x) { return 1.0 / (1.0 + exp(-x)); }

INLINE float branchless_tanh(float x) {
    // The exponential form cancels near zero, where a minimax polynomial takes over.
    float square = x * x;
    float series = fmaf(square, -0.005704225f, 0.020638434f);
    series = fmaf(square, series, -0.053739525f);
    series = fmaf(square, series, 0.1333144f);
    series = fmaf(square, series, -0.3333328f);
    float near = fmaf(x, square * series, x);
    float far = fmaf(-2.0f, fast_reciprocal(1.0f + fast_exp2(2.88539008f * fabsf(x))), 1.0f);
    return copysignf(fabsf(x) < 0.625f ? near : far, x);
}

// Good to about 11 bits or better: only for results that end in a half type.

INLINE float fast_exp(float x) { return fast_exp2(1.44269504f * x); }
INLINE float fast_divide(float a, float b) { return a * fast_reciprocal(b); }

INLINE float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 750
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return branchless_tanh(x);
#endif
}

INLINE float fast_sigmoid(float x) { return fmaf(0.5f, fast_tanh(0.5f * x), 0.5f); }

// Philox4x32-10. Elements 4n to 4n + 3 of a draw are the words of block n.

// One instruction. A product of `u64` in C costs an addition of zero besides.
INLINE uint2 wide_product(u32 a, u32 b) {
    uint2 halves;
    asm("{ .reg .b64 whole; mul.wide.u32 whole, %2, %3; mov.b64 {%0, %1}, whole; }"
        : "=r"(halves.x), "=r"(halves.y) : "r"(a), "r"(b));
    return halves;
}

INLINE uint4 philox(u64 key, u64 draw, u64 block) {
    uint4 c = {u32(block), u32(block >> 32), u32(draw), u32(draw >> 32)};
    u32 key0 = u32(key), key1 = u32(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const uint2 a = wide_product(c.x, 0xD2511F53u), b = wide_product(c.z, 0xCD9E8D57u);
        c = {b.y ^ c.y ^ key0, b.x, a.y ^ c.w ^ key1, a.x};
        key0 += 0x9E3779B9u;
        key1 += 0xBB67AE85u;
    }
    return c;
}

INLINE float uniform_of(uint4 block, u32 word) {
    u32 bits = word & 2 ? (word & 1 ? block.w : block.z) : (word & 1 ? block.y : block.x);
    return float(bits >> 8) * (1.0f / (1 << 24));
}

INLINE float uniform(u64 key, u64 draw, u64 index) { return uniform_of(philox(key, draw, index / 4), index % 4); }

// A failed check, in host memory. Messages are numbered from 1, and 0 means that none has failed.

struct alignas(16) Fault {
    i64 number, culprit;
};

INLINE void report(Fault* slot, i64 number, i64 culprit) {
    // One store, so that a message never comes with another's culprit.
    if (*(volatile i64*)&slot->number == 0)
        asm volatile("st.volatile.v2.b64 [%0], {%1, %2};" : : "l"(slot), "l"(number), "l"(culprit) : "memory");
}
