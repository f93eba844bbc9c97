// How the blocks of a team hand each other the vectors of a step.
//
// Each block writes its own columns to its outbox, sends it, and receives every block's in its inbox. A message
// belongs to a round, which is its time step. A block cannot send round r + 2 before it has received every
// block's round r + 1, by when they have all read round r: so two slots are enough, and no barrier spans blocks.

extern __shared__ __align__(128) u8 shared[];

#define CUDA_RELEASE (100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__)

// The unit that everything travels in. A vector lies in an inbox as [packet][row].
constexpr int PACKET = 16;

// A part of an inbox, which starts at AT and takes BYTES from each block in turn. One that IS_DIRECT stays in a
// grid's mail instead, as [K tile][row][packet], so that a warp reads each of its tiles in one piece.
template <int AT_, int BYTES_, int OUTBOX_AT_, int MAIL_AT_, bool IS_DIRECT_> struct Section {
    static constexpr bool IS_DIRECT = IS_DIRECT_;
    static constexpr int AT = AT_, BYTES = BYTES_, OUTBOX_AT = OUTBOX_AT_, MAIL_AT = MAIL_AT_, PACKETS = BYTES / PACKET;
};

INLINE int rank() { return blockIdx.x % TEAM; }
INLINE int team() { return blockIdx.x / TEAM; }
INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Makes the compiler keep a value in a register, which it would otherwise work out again at every step.
INLINE u32 pinned(u32 value) { return __shfl_sync(~0u, value, threadIdx.x % 32); }

// Rounds an element for an outbox. A grid's mark takes the lowest bit of the first element of each packet.
template <class Type> INLINE typename Type::Stored for_packet(float value, bool is_first) {
    typename Type::Stored stored = Type::round(value);
#ifdef SCHEDULE_GRID
    if constexpr (sizeof stored == 2)
        if (is_first && stored & 1) stored += fabsf(value) > fabsf(Type::widen(stored)) ? 1 : -1;
#endif
    return stored;
}

// The padding of an inbox meets zero weights, so it must not hold a NaN.
INLINE void clear_inboxes() {
    for (int i = threadIdx.x; i < INBOXES * INBOX_BYTES / PACKET; i += THREADS) ((uint4*)shared)[i] = {};
}

#if defined(SCHEDULE_BLOCK)

struct Team {
    INLINE Team(u8*) {
        clear_inboxes();
        __syncthreads();
    }

    template <class S> INLINE u8* inbox(int) const { return shared + S::AT; }
    template <class S> INLINE u8* outbox(int round) const { return inbox<S>(round); }
    template <class... S> INLINE void send(int, int) const { __syncthreads(); }
    template <class... S> INLINE void receive(int, int) const {}
    INLINE void leave(int) const {}
};

#elif defined(SCHEDULE_CLUSTER)

// Blocks write straight into each other's inboxes, and a barrier beside each inbox counts the bytes.
struct Team {
    INLINE Team(u8*) {
        clear_inboxes();
        for (int i = threadIdx.x; i < STAGES * 2; i += THREADS)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(barrier(0, 0) + 8 * i) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" : : : "memory");
        meet();
    }

    template <class S> INLINE u8* inbox(int round) const {
        return shared + (round & 1) * INBOX_BYTES + S::AT;
    }

    template <class S> INLINE u8* outbox(int round) const {
        return inbox<S>(round) + rank() * S::BYTES;
    }

    template <class... S> INLINE void send(int stage, int round) const {
        if (BULK) asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
        __syncthreads();
        const u32 arrival = barrier(stage, round);
        (multicast<S>(outbox<S>(round), arrival), ...);
        if (threadIdx.x == THREADS - 1)
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                         : : "r"(arrival), "n"((TEAM - 1) * (S::BYTES + ...)) : "memory");
    }

    // Peers release at cluster scope. Before CUDA 12.8, acquiring at that scope also empties L1.
    template <class... S> INLINE void receive(int stage, int round) const {
#if CUDA_RELEASE >= 1208
#define ORDER ".relaxed"
#define THEN "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define ORDER ".acquire"
#define THEN
#endif
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity" ORDER ".cluster.shared::cta.b64 done, [%0], %1;"
                     "@!done bra again; }" THEN
                     : : "r"(barrier(stage, round)), "r"(round >> 1 & 1) : "memory");
    }

    // No block may end while a message to or from it is under way.
    INLINE void leave(int last_round) const {
        if (STAGES > 0) receive(0, last_round);
        meet();
    }

  private:
    static INLINE void meet() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory"); }

    static INLINE u32 barrier(int stage, int round) {
        return shared_address(shared + EXCHANGE_AT) + 8 * (stage * 2 + (round & 1));
    }

    // The same place in the block that is `distance` further round the team.
    static INLINE u32 in_peer(u32 address, u32 distance) {
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"((blockIdx.x + distance) % TEAM));
        return address;
    }

    template <class S> static INLINE void multicast(const u8* own, u32 arrival) {
        const u32 from = shared_address(own);
        if (BULK) {
#pragma unroll
            for (u32 first = 1; first < TEAM; first += THREADS / 32) {
                const u32 distance = first + threadIdx.x / 32;
                if (threadIdx.x % 32 == 0 && distance < TEAM)
                    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                                 : : "r"(in_peer(from, distance)), "r"(from), "n"(S::BYTES), "r"(in_peer(arrival, distance)) : "memory");
            }
            return;
        }
        // A thread reads one packet, and shares the peers with the other threads that read the same.
        constexpr u32 SHARERS = S::PACKETS < THREADS ? THREADS / S::PACKETS : 1;
#pragma unroll
        for (u32 first = 0; first < S::PACKETS * SHARERS; first += THREADS) {
            const u32 i = first + threadIdx.x, packet = i % S::PACKETS;
            const uint4 data = ((const uint4*)own)[packet];
#pragma unroll
            for (u32 nearest = 1; nearest < TEAM; nearest += SHARERS) {
                const u32 distance = nearest + i / S::PACKETS;
                asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0;"
                             "@p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5]; }"
                             : : "r"(in_peer(from + packet * PACKET, distance)), "r"(data.x), "r"(data.y), "r"(data.z), "r"(data.w),
                               "r"(in_peer(arrival, distance)), "r"(u32(i < S::PACKETS * SHARERS && distance < TEAM)) : "memory");
            }
        }
    }
};

#elif defined(SCHEDULE_GRID)

// Messages cross through global memory that starts as zeros. Readers wait on the data itself, which saves a
// fence and a flag: each packet gives up its lowest bit to a mark that flips whenever its slot is used again.
struct Team {
    u8* mail;

    INLINE Team(u8* all_mail) : mail(all_mail + team() * 2 * ROUND_BYTES) {
        clear_inboxes();
        __syncthreads();
    }

    template <class S> INLINE u8* inbox(int) const { return shared + S::AT; }
    template <class S> INLINE u8* outbox(int) const { return shared + EXCHANGE_AT + S::OUTBOX_AT; }

    template <class... S> INLINE void send(int, int round) const {
        __syncthreads();
        (post<S>(round), ...);
        // An idle warp would ask too early, and its second try would come later than the others' first.
        if ((S::IS_DIRECT || ...)) __syncthreads();
    }

    template <class... S> INLINE void receive(int, int round) const {
        (collect<S>(round), ...);
        if ((!S::IS_DIRECT || ...)) __syncthreads();
    }

    INLINE void leave(int) const {}

    // Waits for some packets of a section, whose bytes from its start `offset` gives.
    template <class S, int COUNT, class Offset> INLINE void await(uint4 (&data)[COUNT], int round, Offset offset) const {
        // All are asked for again until all are fresh: a test between two loads would part them.
        u32 stale;
        do {
            EACH(i, COUNT) peek(data[i], (const u8*)slot<S>(round) + offset(i));
            stale = 0;
            // stale |= x ^ mark, as one chain from the last load, so that no link can move before that.
            EACH(i, COUNT) asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(stale) : "r"(data[COUNT - 1 - i].x), "r"(mark(round)));
            // A warp leaves as one. After a wait that parts its lanes, CUDA 13.0 may not join them again, and
            // they then spoil each other's uniform registers.
        } while (__any_sync(~0u, stale & 1));
        EACH(i, COUNT) data[i].x &= ~1u;
    }

  private:
    static INLINE u32 mark(int round) { return ~round >> 1 & 1; }

    template <class S> INLINE uint4* slot(int round) const { return (uint4*)(mail + (round & 1) * ROUND_BYTES + S::MAIL_AT); }

    // A packet must arrive whole, which PTX promises for `.b128`. Before CUDA 12.3 there is only the vector form,
    // which becomes the same instruction.
#if CUDA_RELEASE >= 1203
#define STORE_PACKET "{ .reg .b128 whole; mov.b128 whole, {%1, %2, %3, %4}; st.relaxed.gpu.global.b128 [%0], whole; }"
#define LOAD_PACKET "{ .reg .b128 whole; ld.relaxed.gpu.global.b128 whole, [%4]; mov.b128 {%0, %1, %2, %3}, whole; }"
#else
#define STORE_PACKET "st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};"
#define LOAD_PACKET "ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
#endif

    template <class S> INLINE void post(int round) const {
#pragma unroll
        for (u32 first = 0; first < S::PACKETS; first += THREADS) {
            const u32 i = first + threadIdx.x;
            if (i >= S::PACKETS) break;
            const uint4 data = ((const uint4*)outbox<S>(round))[i];
            const u32 number = rank() * S::PACKETS + i, packet = number / ROWS, row = number % ROWS;
            const u32 place = S::IS_DIRECT ? (packet / 4 * ROWS + row) * 4 + packet % 4 : number;
            asm volatile(STORE_PACKET : : "l"(slot<S>(round) + place), "r"(data.x & ~1u | mark(round)),
                         "r"(data.y), "r"(data.z), "r"(data.w) : "memory");
        }
    }

    static INLINE void peek(uint4& data, const u8* from) {
        asm volatile(LOAD_PACKET : "=r"(data.x), "=r"(data.y), "=r"(data.z), "=r"(data.w) : "l"(from) : "memory");
    }

    template <class S> INLINE void collect(int round) const {
        if (S::IS_DIRECT) return;
        constexpr int ALL = S::PACKETS * TEAM, OWN = (ALL + THREADS - 1) / THREADS;
        constexpr int TRIPS = (OWN + IN_FLIGHT - 1) / IN_FLIGHT, BATCH = (OWN + TRIPS - 1) / TRIPS;
#pragma unroll 1
        for (int trip = 0; trip < TRIPS; ++trip) {
            const u32 first = trip * BATCH * THREADS + threadIdx.x;
            const auto exists = [&](int i) { return ALL == TRIPS * BATCH * THREADS || first + i * THREADS < ALL; };
            uint4 data[BATCH];
            await<S>(data, round, [&](int i) { return u64(exists(i) ? first + i * THREADS : ALL - 1) * PACKET; });
            EACH(i, BATCH) if (exists(i)) ((uint4*)inbox<S>(round))[first + i * THREADS] = data[i];
        }
    }
};

#endif
