// A block multiplies ROWS rows by COLUMNS columns of weights, in one group. Its warps share the depth, and their sums are added in order.
//
// The weights are a tensor core's first operand, so that rows come in eights. A thread takes 16 bytes along the depth
// of both, which is not the order of `mma`, but a sum needs no order.

typedef Type::Stored Stored;
constexpr int PER_PACKET = 16 / sizeof(Stored), K_TILE = 4 * PER_PACKET, STRIDE = COLUMNS + 4;

// Vectors along the depth. They are APART elements from each other, and their own elements are STEP apart. So are groups, by GROUP.
template <i64 APART, i64 STEP, i64 GROUP> struct Vectors {
    const Stored* base;
    i64 count;

    // The thread's part of every eighth vector from `first` on, in its warp's next K tiles. What does not exist is zero.
    template <int COUNT> INLINE void load(uint4 (&packets)[K_TILES][COUNT], int first, int k_tile) const {
        constexpr bool CAN_PACK = STEP == 1 && (APART | DEPTH | GROUP) % PER_PACKET == 0;
        if (CAN_PACK && u64(base) % 16 == 0) load_as<true>(packets, first, k_tile);
        else load_as<false>(packets, first, k_tile);
    }

    template <bool PACKED, int COUNT> INLINE void load_as(uint4 (&packets)[K_TILES][COUNT], int first, int k_tile) const {
        const int vector = first + threadIdx.x % 32 / 4, k = k_tile * K_TILE + threadIdx.x % 4 * PER_PACKET;
        const Stored* own = base + blockIdx.z * GROUP + vector * APART + k * STEP;
        EACH(s, K_TILES) EACH(i, COUNT) {
            const int left = vector + 8 * i < int(count) ? DEPTH - k - s * WARPS * K_TILE : 0;
            const Stored* start = own + (8 * i * APART + s * WARPS * K_TILE * STEP);
            union { uint4 whole; Stored elements[PER_PACKET]; } packet = {};
            if (PACKED && left > 0) packet.whole = *(const uint4*)start;
            EACH(e, PER_PACKET) if (!PACKED && left > (DEPTH % PER_PACKET ? e : 0)) packet.elements[e] = start[e * STEP];
            packets[s][i] = packet.whole;
        }
    }
};

struct Parameters {
    Vectors<WEIGHTS_APART, WEIGHTS_STEP, WEIGHTS_GROUP> weights;
    Vectors<ROWS_APART, ROWS_STEP, ROWS_GROUP> rows;
    const Output::Stored* bias;
    Output::Stored* output;
    i64 output_stride;
};

template <class T = Type> INLINE void multiply(float* sums, uint4 w, u32 x0, u32 x1) {
    if constexpr (sizeof(Stored) == 4) {
        const auto rounded = [](u32 bits) { return __float_as_uint(T::round(__uint_as_float(bits))); };
        w = {rounded(w.x), rounded(w.y), rounded(w.z), rounded(w.w)}, x0 = rounded(x0), x1 = rounded(x1);
    }
    if constexpr (T::SPLIT) {
        const auto rest = [](u32 bits) { return tf32_remainder(bits, 0xffffe000); };
        // Added outside the tensor core, which would round each long sum toward zero.
        float part[4] = {};
        T::mma(part, {rest(w.x), rest(w.y), rest(w.z), rest(w.w)}, x0, x1);
        T::mma(part, w, rest(x0), rest(x1));
        T::mma(part, w, x0, x1);
        EACH(j, 4) sums[j] += part[j];
    } else
        T::mma(sums, w, x0, x1);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) thin(const __grid_constant__ Parameters p) {
    __shared__ float parts[WARPS][ROWS][STRIDE];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int column = blockIdx.x * COLUMNS, row = blockIdx.y * ROWS;
    uint4 w[K_TILES][COLUMNS / 8], x[K_TILES][ROWS / 8];
    float sums[COLUMNS / 16][ROWS / 8][4] = {};

    // Weights that no kernel of the loop writes are on their way while the one before this still runs.
    if (IS_CONSTANT) p.weights.load(w, column, warp);
    await_earlier_kernels();
    if (!IS_CONSTANT) p.weights.load(w, column, warp);
#pragma unroll 1
    for (int k_tile = 0;;) {
        p.rows.load(x, row, k_tile + warp);
        EACH(s, K_TILES) EACH(i, COLUMNS / 16) EACH(j, ROWS / 8) {
            const uint4 low = w[s][2 * i], high = w[s][2 * i + 1], v = x[s][j];
            multiply(sums[i][j], {low.x, high.x, low.y, high.y}, v.x, v.y);
            multiply(sums[i][j], {low.z, high.z, low.w, high.w}, v.z, v.w);
        }
        if ((k_tile += K_TILES * WARPS) * K_TILE >= DEPTH) break;
        p.weights.load(w, column, k_tile + warp);
    }

    EACH(i, COLUMNS / 16) EACH(j, ROWS / 8) EACH(e, 4)
        parts[warp][8 * j + lane % 4 * 2 + e % 2][16 * i + e / 2 * 8 + lane / 4] = sums[i][j][e];
    __syncthreads();
    EACH(turn, (ROWS * COLUMNS + 32 * WARPS - 1) / (32 * WARPS)) {
        const int e = turn * 32 * WARPS + threadIdx.x, m = e / COLUMNS, n = e % COLUMNS;
        if (m >= ROWS || row + m >= p.rows.count || column + n >= p.weights.count) continue;
        float total = parts[0][m][n];
        EACH(other, WARPS - 1) total += parts[other + 1][m][n];
        if (p.bias) total += Output::widen(p.bias[column + n]);
        p.output[(blockIdx.z * p.rows.count + row + m) * p.output_stride + column + n] = Output::round(total);
    }
}
