// Row reductions. Each sub-warp of neighbouring lanes offers one partial result, in the words of a packet.

constexpr int SUBWARPS = UNITS / SUBWARP, PARTIALS = TEAM * SUBWARPS;

template <int LANES, class Combine> INLINE float across(float value, Combine combine) {
#pragma unroll
    for (int gap = LANES / 2; gap > 0; gap /= 2) value = combine(value, __shfl_xor_sync(~0u, value, gap));
    return value;
}

// Visits the partial results that a thread reads, each with the number of its sub-warp in the team.
template <class Visit> INLINE void read_partials(const u8* inbox, const Coord& coord, Visit visit) {
#pragma unroll
    for (int first = 0; first < PARTIALS; first += READERS)
        if (const int subwarp = first + coord.unit % READERS; first + READERS <= PARTIALS || subwarp < PARTIALS) {
            const float4 packet = ((const float4*)(inbox + coord.reads_at))[first * ROWS];
            const float words[] = {packet.x, packet.y, packet.z, packet.w};
            visit(words, subwarp);
        }
}

template <class Combine> INLINE void offer_partial(u8* outbox, const Coord& coord, int word, float value, Combine combine) {
    value = across<SUBWARP>(value, combine);
    if (coord.offers_at != Coord::NOWHERE) ((float*)(outbox + coord.offers_at))[word] = value;
}

template <class Combine> INLINE float total(const u8* inbox, const Coord& coord, int word, float value, Combine combine) {
    read_partials(inbox, coord, [&](const float* words, int) { value = combine(value, words[word]); });
    return across<READERS>(value, combine);
}

// The sum of the squared distances of some vectors from their common mean. A partial result is a sub-warp's own mean
// and variance. Distances are taken from the mean of a part of the data, so a large mean cancels nothing.
template <int WIDTH, int SHARE, int VECTORS> struct Variance {
    static INLINE void offer(u8* outbox, const Coord& coord, int word, const float (&values)[VECTORS]) {
        const bool exists = coord.exists<WIDTH, SHARE>();
        float own = 0, sum = 0, squares = 0;
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) own += values[i];
        const float pivot = __shfl_sync(~0u, exists ? own * (1.0f / VECTORS) : 0, threadIdx.x % 32 / SUBWARP * SUBWARP);
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) {
            const float distance = exists ? values[i] - pivot : 0;
            sum += distance, squares += distance * distance;
        }
        sum = sum_across<SUBWARP>(sum), squares = sum_across<SUBWARP>(squares);
        const float shift = sum * (1 / fmaxf(count(rank() * SUBWARPS + coord.unit / SUBWARP), 1));
        if (coord.offers_at != Coord::NOWHERE) {
            float* words = (float*)(outbox + coord.offers_at) + word;
            words[0] = pivot + shift, words[1] = squares - sum * shift;
        }
    }

    static INLINE float total(const u8* inbox, const Coord& coord, int word) {
        const float pivot = ((const float*)(inbox + coord.row * PACKET))[word];
        float sum = 0, squares = 0;
        read_partials(inbox, coord, [&](const float* words, int subwarp) {
            const float distance = words[word] - pivot, weighted = count(subwarp) * distance;
            sum += weighted, squares += words[word + 1] + weighted * distance;
        });
        sum = sum_across<READERS>(sum), squares = sum_across<READERS>(squares);
        return squares - sum * (sum * (1.0f / (VECTORS * WIDTH)));
    }

  private:
    template <int LANES> static INLINE float sum_across(float value) {
        return across<LANES>(value, [](float a, float b) { return a + b; });
    }

    // The values that one of the team's sub-warps has.
    static INLINE float count(int subwarp) {
        if (SHARE == UNITS && SHARE * TEAM == WIDTH) return VECTORS * SUBWARP;
        return VECTORS * max(0, min(SUBWARP, min(SHARE, WIDTH - subwarp / SUBWARPS * SHARE) - subwarp % SUBWARPS * SUBWARP));
    }
};
