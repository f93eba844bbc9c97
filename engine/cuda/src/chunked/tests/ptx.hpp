// `ptx.cuh` for the host, by the layouts in the PTX manual.

struct Fragments {
    u32 a[4], b[2];
};

INLINE float half_of(u32 pair, int index) { return from_bf16(pair >> 16 * (index % 2)); }

INLINE void mma(float& c0, float& c1, float& c2, float& c3, uint4 a, u32 b0, u32 b1) {
    const Fragments* lanes = exchange(Fragments{{a.x, a.y, a.z, a.w}, {b0, b1}});
    float* sums[] = {&c0, &c1, &c2, &c3};
    for (int index = 0, lane = threadIdx.x % 32; index < 4; ++index) {
        const int row = lane / 4, column = lane % 4 * 2 + index % 2;
        double sum = *sums[index];
        for (int k = 0; k < 16; ++k)
            sum += half_of(lanes[4 * row + k % 8 / 2].a[index / 2 + k / 8 * 2], k) * half_of(lanes[4 * column + k % 8 / 2].b[k / 8], k);
        *sums[index] = sum;
    }
}

INLINE u32 transpose_8x8(u32 pair) {
    const u32 *lanes = exchange(pair), row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    return pair_bf16(half_of(lanes[4 * column + row / 2], row), half_of(lanes[4 * column + 4 + row / 2], row));
}

// A copy spoils its target at once, and fills it only when it is awaited.
static struct Copies {
    struct { uint4* to; const uint4* from; int group; } list[1024];
    int started, done, groups;
} copies[128];

INLINE void start_copy(uint4* to, const uint4* from) {
    Copies& own = copies[threadIdx.x];
    own.list[own.started++ % 1024] = {(uint4*)memset(to, 0xff, sizeof *to), from, own.groups};
}

INLINE void end_group_of_copies() { ++copies[threadIdx.x].groups; }

template <int GROUPS> INLINE void await_copies_but() {
    Copies& own = copies[threadIdx.x];
    for (; own.done < own.started && own.list[own.done % 1024].group < own.groups - GROUPS; ++own.done)
        *own.list[own.done % 1024].to = *own.list[own.done % 1024].from;
}

INLINE void fetch_to_l2(const void*) {}
template <class T> INLINE T* shared_memory() { return (T*)shared; }
