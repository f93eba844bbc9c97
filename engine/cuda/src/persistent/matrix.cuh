// A block's share of a weight matrix, held in registers and shared memory for the whole sequence.
//
// Its rows are the block's columns of each product in turn, cut into tiles of 16. Its columns follow the inbox,
// cut into K tiles of four packets. Warps share out tiles and K tiles, and leave partial sums in shared memory.
//
// In a DIRECT grid, no two warps want the same K tile. Each takes its own from the mail into its registers, a packet
// for each lane, and there is no inbox.

template <class Type, int UNITS_, int WARPS_ACROSS, int WARPS_ALONG, int TILES, int K_TILES, int HELD,
          bool SCALAR, int SPILL_AT, int SUMS_AT>
struct Matrix {
    typedef typename Type::Stored Stored;
    static constexpr int PER_PACKET = PACKET / sizeof(Stored), WORKERS = 32 * WARPS_ACROSS * WARPS_ALONG;
    // A fragment is what one thread gives one `mma`: half of its part of a tile and K tile.
    static constexpr int FRAGMENTS = K_TILES * TILES * 2, HELD_FRAGMENTS = HELD * TILES * 2;
    // Four more, so that a warp's sums go to 32 different banks.
    static constexpr int SUMS_STRIDE = WARPS_ACROSS * TILES * 16 + 4;

    uint4 held[HELD_FRAGMENTS ? HELD_FRAGMENTS : 1];
    // Byte offsets: what this thread reads of an inbox, where its partial sums go, and its elements' places.
    u32 vectors_at, last_vectors_at, partials_at, results_at[SLOTS], offers_at[SLOTS];

    // Writes all blocks' fragments, as [block][fragment][worker]. `weight(row, column, rank)` gives an element.
    template <class Weight> static INLINE void pack(u8* packed, Weight weight) {
        constexpr int PER_WORD = PER_PACKET / 4;
        for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < TEAM * FRAGMENTS * WORKERS * 4; i += gridDim.x * blockDim.x) {
            const int word = i % 4, worker = i / 4 % WORKERS, fragment = i / 4 / WORKERS % FRAGMENTS;
            const int warp = worker / 32, lane = worker % 32, half = fragment % 2;
            const int tile = warp % WARPS_ACROSS * TILES + fragment / 2 % TILES;
            const int k_tile = warp / WARPS_ACROSS * K_TILES + fragment / 2 / TILES;
            const int row = tile * 16 + lane / 4 + 8 * (SCALAR ? half : word % 2);
            const int pair = half * 2 + word / 2;
            const int place = SCALAR ? lane % 4 * 4 + word : DIRECT ? lane % 4 * 4 + pair : pair * 4 + lane % 4;
#pragma unroll
            for (int j = 0; j < PER_WORD; ++j) {
                Stored element = weight(row, (k_tile * 16 + place) * PER_WORD + j, i / 4 / WORKERS / FRAGMENTS);
                if constexpr (sizeof(Stored) == 4) element = Type::round(element);
                ((Stored*)packed)[i * PER_WORD + j] = element;
            }
        }
    }

    INLINE Matrix(const u8* packed, const Coord* coords) {
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, along = warp / WARPS_ACROSS;
        // The packet of a K tile and the row of an N tile whose address this lane gives.
        const int packet = SCALAR || DIRECT ? lane % 4 : lane / 8, row = SCALAR ? 0 : DIRECT ? lane / 4 : lane % 8;
        const auto packet_at = [&](int first_row) {
            return along * K_TILES * K_TILE_BYTES + packet * PACKET_STRIDE + min(first_row + row, ROWS - 1) * ROW_STRIDE;
        };
        vectors_at = pinned(packet_at(0));
        last_vectors_at = ROWS > 8 && ROWS % 8 ? pinned(packet_at(ROWS / 8 * 8)) : 0;
        const int within_tile = lane / 4 + (SCALAR ? lane % 2 * 8 : lane % 4 * 2 * SUMS_STRIDE);
        partials_at = pinned(4 * (along * ROWS * SUMS_STRIDE + warp % WARPS_ACROSS * TILES * 16 + within_tile));
        EACH_SLOT {
            const int row = coords[slot].row, unit = coords[slot].unit;
            results_at[slot] = pinned(4 * (row * SUMS_STRIDE + min(unit, UNITS_ - 1)));
            offers_at[slot] = pinned((unit / PER_PACKET * ROWS + row) * PACKET + unit % PER_PACKET * sizeof(Stored));
        }
        const uint4* own = (const uint4*)packed + rank() * FRAGMENTS * WORKERS + min(threadIdx.x, WORKERS - 1);
#pragma unroll
        for (int i = 0; i < HELD_FRAGMENTS; ++i) held[i] = own[i * WORKERS];
        if (threadIdx.x < WORKERS)
#pragma unroll 4
            for (int i = HELD_FRAGMENTS; i < FRAGMENTS; ++i) *spilt(i) = own[i * WORKERS];
    }

    // Puts one element of a vector in an outbox. The block's part of the vectors before it has `before` columns.
    INLINE void offer(u8* outbox, int before, int slot, float value) const {
        *(Stored*)(outbox + before / PER_PACKET * ROWS * PACKET + offers_at[slot]) =
            for_packet<Type>(value, offers_at[slot] % PACKET == 0);
    }

    // Multiplies by the vectors of a section. The results can be read after a barrier.
    template <class S, class Team> INLINE void multiply(const Team& team, int round) const {
        if (WORKERS < THREADS && threadIdx.x >= WORKERS) return;
        float* sums = (float*)(shared + SUMS_AT + partials_at);
        if constexpr (SCALAR) multiply_by_scalars(team.template inbox<S>(round), sums);
        else multiply_by_tiles<S>(team, sums, round);
    }

    INLINE float result(int product, int slot) const {
        const float* sums = (const float*)(shared + SUMS_AT + results_at[slot]) + product * UNITS_;
        float parts[WARPS_ALONG];
#pragma unroll
        for (int i = 0; i < WARPS_ALONG; ++i) parts[i] = sums[i * ROWS * SUMS_STRIDE];
#pragma unroll
        for (int gap = 1; gap < WARPS_ALONG; gap *= 2)
#pragma unroll
            for (int i = 0; i + gap < WARPS_ALONG; i += 2 * gap) parts[i] += parts[i + gap];
        return parts[0];
    }

  private:
    static constexpr int K_TILE_BYTES = 4 * ROWS * PACKET, N_TILES = (ROWS + 7) / 8;
    static constexpr int PACKET_STRIDE = DIRECT ? PACKET : ROWS * PACKET, ROW_STRIDE = DIRECT ? 4 * PACKET : PACKET;
    // The turns whose vectors are read together.
    static constexpr int TRIPS = DIRECT ? (K_TILES - 1) / (IN_FLIGHT / N_TILES) + 1 : K_TILES, BATCH = (K_TILES - 1) / TRIPS + 1;

    static INLINE uint4* spilt(int index) {
        return (uint4*)(shared + SPILL_AT) + (index - HELD_FRAGMENTS) * WORKERS + threadIdx.x;
    }

    INLINE uint4 fragment(int k_tile, int tile, int half) const {
        const int index = (k_tile * TILES + tile) * 2 + half;
        return k_tile < HELD ? held[k_tile < HELD ? index : 0] : *spilt(index);
    }

    // Mixes the K tiles in registers evenly with the others, so that tensor cores work while those are read.
    static INLINE constexpr int k_tile_at(int turn) {
        const int before = turn * HELD / K_TILES;
        return (turn + 1) * HELD / K_TILES > before ? before : HELD + turn - before;
    }

    // This thread's words of the vectors, for each N tile of a batch of turns.
    template <class S, class Team> INLINE void read(uint4 (&x)[BATCH * N_TILES], const Team& team, int first_turn, int round) const {
        const auto k_tile_of = [&](int i) { return k_tile_at(min(first_turn + i / N_TILES, K_TILES - 1)); };
        const auto offset = [&](int i) {
            const int n_tile = i % N_TILES;
            const bool is_short = n_tile > 0 && n_tile * 8 + 8 > ROWS;
            return (is_short ? u64(last_vectors_at) : u64(vectors_at) + n_tile * 8 * ROW_STRIDE) + k_tile_of(i) * K_TILE_BYTES;
        };
        if constexpr (DIRECT) {
            // Nobody sends the padding, which only the last turns of the last warp can meet.
            constexpr int SENT = TEAM * S::PACKETS / ROWS;
            const auto exists = [&](int i) {
                const int k_tile = k_tile_of(i), first = threadIdx.x / 32 * K_TILES;
                return ((WARPS_ALONG - 1) * K_TILES + k_tile + 1) * 4 <= SENT || (first + k_tile) * 4 + threadIdx.x % 4 < SENT;
            };
            team.template await<S>(x, round, [&](int i) { return exists(i) ? offset(i) : 0; });
            EACH(i, BATCH * N_TILES) if (!exists(i)) x[i] = {};
        } else EACH(i, N_TILES) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(x[i].x), "=r"(x[i].y), "=r"(x[i].z), "=r"(x[i].w)
                         : "r"(shared_address(team.template inbox<S>(round)) + u32(offset(i))));
        }
    }

    template <class S, class Team> INLINE void multiply_by_tiles(const Team& team, float* results, int round) const {
        constexpr bool SPLIT = Type::SPLIT;
        constexpr int CHAINS = SPLIT || TILES * N_TILES < 4 ? 2 : 1;
        const int lane = threadIdx.x % 32;
        // An opaque mask keeps the remainders inside the time loop, since the registers could not hold them all.
        u32 mask;
        asm volatile("{ .reg .u32 sign; shr.u32 sign, %1, 31; or.b32 %0, sign, 0xffffe000; }" : "=r"(mask) : "r"(round));
        float sums[TILES][N_TILES][CHAINS][4] = {};
        uint4 vectors[BATCH * N_TILES];
#pragma unroll
        for (int turn = 0; turn < K_TILES; ++turn) {
            const int k_tile = k_tile_at(turn);
            if (turn % BATCH == 0) read<S>(vectors, team, turn, round);
#pragma unroll
            for (int i = 0; i < 2 * TILES * N_TILES; ++i) {
                const int half = i / (TILES * N_TILES), tile = i / N_TILES % TILES, n_tile = i % N_TILES;
                const uint4 w = fragment(k_tile, tile, half), x = vectors[turn % BATCH * N_TILES + n_tile];
                const u32 x0 = half ? x.z : x.x, x1 = half ? x.w : x.y;
                Type::mma(sums[tile][n_tile][SPLIT ? 0 : half % CHAINS], w, x0, x1);
                if constexpr (SPLIT) {
                    // Two small products restore f32's accuracy. They have a sum of their own, to keep their bits.
                    const auto rest = [&](u32 bits) { return tf32_remainder(bits, mask); };
                    Type::mma(sums[tile][n_tile][1], {rest(w.x), rest(w.y), rest(w.z), rest(w.w)}, x0, x1);
                    Type::mma(sums[tile][n_tile][1], w, rest(x0), rest(x1));
                }
            }
        }
#pragma unroll
        for (int i = 0; i < TILES * N_TILES * 4; ++i) {
            const int tile = i / 4 / N_TILES, n_tile = i / 4 % N_TILES, j = i % 4, row = n_tile * 8 + j % 2;
            const auto& chains = sums[tile][n_tile];
            if (row < ROWS && (row + 6 < ROWS || row + lane % 4 * 2 < ROWS))
                results[row * SUMS_STRIDE + tile * 16 + j / 2 * 8] = CHAINS == 2 ? chains[0][j] + chains[CHAINS - 1][j] : chains[0][j];
        }
    }

    // For f32 with few rows, which would leave most of a tensor core idle three times over.
    INLINE void multiply_by_scalars(const u8* inbox, float* results) const {
        const int lane = threadIdx.x % 32;
        float sums[ROWS][2 * TILES] = {};
#pragma unroll
        for (int turn = 0; turn < K_TILES; ++turn) {
            const int k_tile = k_tile_at(turn);
#pragma unroll
            for (int i = 0; i < ROWS * 2 * TILES; ++i) {
                const int row = i % ROWS, part = i / ROWS;
                const float4 x = ((const float4*)(inbox + vectors_at + k_tile * K_TILE_BYTES))[row];
                const uint4 w = fragment(k_tile, part / 2, part % 2);
                float& sum = sums[row][part];
                sum = fmaf(__uint_as_float(w.y), x.y, fmaf(__uint_as_float(w.x), x.x, sum));
                sum = fmaf(__uint_as_float(w.w), x.w, fmaf(__uint_as_float(w.z), x.z, sum));
            }
        }
#pragma unroll
        for (int i = 0; i < ROWS * TILES; ++i) {
            // Four lanes share two sums. Each keeps one, so both need only two shuffles.
            const int row = i / TILES, tile = i % TILES;
            const float upper = sums[row][2 * tile], lower = sums[row][2 * tile + 1];
            float sum = (lane & 1 ? lower : upper) + __shfl_xor_sync(~0u, lane & 1 ? upper : lower, 1);
            sum += __shfl_xor_sync(~0u, sum, 2);
            if (lane % 4 < 2) results[row * SUMS_STRIDE + tile * 16] = sum;
        }
    }
};
