// The instructions that C has no words for.

INLINE void mma(float& c0, float& c1, float& c2, float& c3, uint4 a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

INLINE u32 transpose_8x8(u32 pair) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

INLINE void start_copy(uint4* to_shared, const uint4* from) {
    const u32 to = u32(__cvta_generic_to_shared(to_shared));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(to), "l"(from));
}

INLINE void end_group_of_copies() { asm volatile("cp.async.commit_group;"); }
template <int GROUPS> INLINE void await_copies_but() { asm volatile("cp.async.wait_group %0;" : : "n"(GROUPS) : "memory"); }
INLINE void fetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" : : "l"(address)); }
template <class T> INLINE T* shared_memory() {
    extern __shared__ uint4 shared[];
    return (T*)shared;
}
