// Which element of a cell's vectors a thread computes, and how it reaches memory.

// A view's first element, and its strides, in bytes. A matrix or a state has no step.
struct View {
    u8* base;
    i64 step, row, column;
};

struct Parameters {
    i64 steps, batch, first_row;
    u8* packed;
    u8* mail;
    View views[VIEWS];
};

INLINE int first_row(const Parameters& p) { return int(p.first_row) + team() * ROWS; }

// One column of one row. A thread has SLOTS of them.
struct Coord {
    static constexpr u32 NOWHERE = ~0u;
    int row, unit;  // among the team's rows and the block's columns
    int rows_left;  // in the batch, from this row on
    bool taken, in_busy_warp;
    u32 offers_at, reads_at;  // in a reduction's section: its sub-warp's partial result, and the first that it reads

    Coord() = default;

    INLINE Coord(const Parameters& p, int slot) {
        const u32 number = slot * THREADS + threadIdx.x;
        const bool all = (slot + 1) * THREADS <= ROWS * UNITS;
        taken = all || number < ROWS * UNITS;
        // A vote tells the compiler that the warp agrees, which spares a check before each shuffle.
        in_busy_warp = all || __any_sync(~0u, taken);
        row = min(number / UNITS, ROWS - 1);
        unit = number % UNITS;
        rows_left = pinned(taken ? int(p.batch) - first_row(p) - row : 0);
        offers_at = pinned(taken && unit % SUBWARP == 0 ? (unit / SUBWARP * ROWS + row) * PACKET : NOWHERE);
        reads_at = pinned((unit % READERS * ROWS + row) * PACKET);
    }

    INLINE bool in_batch() const { return rows_left > 0; }

    // Whether a vector of WIDTH columns, of which each block has SHARE, has this one.
    template <int WIDTH, int SHARE> INLINE bool exists() const {
        return (SHARE == UNITS || unit < SHARE) && (SHARE * TEAM == WIDTH || rank() * SHARE + unit < WIDTH);
    }

    // How far the element lies from the start of a view.
    template <int SHARE> INLINE i64 offset(const Parameters& p, const View& view, int step) const {
        return step * view.step + (first_row(p) + row) * view.row + (rank() * SHARE + unit) * view.column;
    }
};

#define EACH_SLOT _Pragma("unroll") for (int slot = 0; slot < SLOTS; ++slot)
#define EACH_COORD EACH_SLOT if (const Coord& coord = coords[slot]; coord.in_busy_warp)

// A narrow element gets a register to itself. Packing two together would wait for the loads.
template <class T> struct Loaded { typedef T Type; };
template <> struct Loaded<u8> { typedef u32 Type; };
template <> struct Loaded<u16> { typedef u32 Type; };

template <class T> INLINE void fetch(typename Loaded<T>::Type& to, const u8* from, bool wanted) {
#define FETCH(TYPE) asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global." TYPE " %0, [%1]; }" : "+r"(to) : "l"(from), "r"(u32(wanted)))
    if constexpr (sizeof(T) == 1) FETCH("u8");
    else if constexpr (sizeof(T) == 2) FETCH("u16");
    else if (wanted) to = *(const T*)from;
}

// Draws one sector of a coming step into L2, and later into L1. A short step ends before even a load from L2 would.
struct Prefetcher {
    static constexpr int SECTOR = 32, STEPS_AHEAD = 3, STEPS_FURTHER = 4;
    const u8* address = nullptr;
    i64 stride = 0;
    int until = 0;

    // Takes up sector number `i` of the block's part of a view, if it has one.
    template <int WIDTH, int SHARE, int SIZE, int SECTORS> INLINE void consider(const Parameters& p, const View& view, u32 i) {
        const int row = first_row(p) + i / SECTORS, column = rank() * SHARE + i % SECTORS * (SECTOR / SIZE);
        if (i < ROWS * SECTORS && row < p.batch && column < WIDTH) {
            address = view.base + STEPS_AHEAD * view.step + row * view.row + column * view.column;
            stride = view.step;
            until = p.steps - STEPS_AHEAD;
        }
    }
};

// `prefetch.global.L1` leaves the load as slow as before, so a byte is copied to a word that nothing reads.
template <int COUNT> INLINE void prefetch(Prefetcher (&prefetchers)[COUNT], int step) {
    static_assert(DISCARDS % COUNT == 0);
    const u32 first = u32(step) * COUNT % DISCARDS;
    // No two copies to one word may be under way.
    bool reuses = false;
    EACH(i, COUNT) reuses |= first == 0 && step < prefetchers[i].until;
    if (reuses) asm volatile("cp.async.wait_all;");
    EACH(i, COUNT) {
        auto& [address, stride, until] = prefetchers[i];
        const u32 discard = shared_address(shared + DISCARDS_AT) + 4 * ((first + i) * THREADS + threadIdx.x);
        if (step < until) asm volatile("cp.async.ca.shared.global [%0], [%1], 4, 1;" : : "r"(discard), "l"(u64(address) & ~3ull));
        if (step + Prefetcher::STEPS_FURTHER < until)
            asm volatile("prefetch.global.L2 [%0];" : : "l"(address + Prefetcher::STEPS_FURTHER * stride));
        address += stride;
    }
}
