// A warp takes 16 values of one state through the chunks of a segment, and keeps them in its registers throughout.
// The state lies transposed, values by keys, so that it is a factor of the next product just where it was summed.
//
// With several segments, a first launch that SUMMARISES finds what each does to any state: it runs from zeros, and
// further warps run the identity matrix with only the linear part of the values. The second joins those summaries.

constexpr int TILES = VALUE_TILES + (SUMMARISES ? KEY_TILES : 0), BLOCKS = (TILES + WARPS - 1) / WARPS;
// How many chunks ahead the inputs of the values are asked for.
constexpr int LEAD = 6;

// Each row of the transposed state becomes `row @ transition.T + offset`.
struct Summary {
    Stored offset[VALUE_TILES][KEY_TILES], transition[KEY_TILES][KEY_TILES];
};

INLINE void join(Matrix (&state)[KEY_TILES], const Summary& summary, int tile) {
    Factor before[KEY_TILES];
    EACH(key, KEY_TILES) before[key] = rounded(state[key]);
    EACH(key, KEY_TILES) {
        state[key] = widened(summary.offset[tile][key].get());
        EACH(old, KEY_TILES) multiply(state[key], before[old], summary.transition[key][old].get());
    }
}

INLINE void fetch(Record& to, const Record& from) {
    constexpr int PACKETS = sizeof(Record) / sizeof(uint4), THREADS = 32 * WARPS;
    EACH(round, (PACKETS + THREADS - 1) / THREADS) {
        const int packet = round * THREADS + threadIdx.x;
        if ((round + 1) * THREADS <= PACKETS || packet < PACKETS) start_copy((uint4*)&to + packet, (const uint4*)&from + packet);
    }
}

// Finds the values that feed back, or else the others, and adds what later steps see of them to the reads.
template <bool FEEDS_BACK>
INLINE void find_values(const Parameters& p, const Group& group, const ValuePatch& patch, Record& record,
                        Matrix* reads, bool is_identity, Factor (&factors)[WRITES]) {
    Matrix values[WRITES] = {}, results[Values::RESULTS];
    if (FEEDS_BACK && !INVERTED) {
        solve<false>(p, group, patch, record, reads, 0, values);
    } else {
        patch.evaluate<false>(p.values, group, reads, results);
        EACH(from, WRITES) if (feeds_back(from) == FEEDS_BACK) {
            const Matrix alone = patch.padded(p.values, is_identity ? results[WRITES + from] : results[from], 0.0f);
            if (!FEEDS_BACK) values[from] = alone;
            else EACH_FEEDBACK(write) multiply(values[write], rounded(alone), record.inverse(write, from).get());
        }
    }
    EACH(write, WRITES) if (feeds_back(write) == FEEDS_BACK) {
        factors[write] = rounded(is_identity ? values[write] : patch.trimmed(values[write]));
        EACH(probe, PROBES) multiply(reads[probe], factors[write], record.overlap(probe, write).get());
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2) recur(const Parameters p) {
    await_earlier_kernels();
    const i32 number = blockIdx.x / BLOCKS, segment = blockIdx.y;
    // A warp with no tile of its own repeats the last, stores and all.
    const int tile = min(int(blockIdx.x % BLOCKS * WARPS + warp()), TILES - 1), value_tile = min(tile, VALUE_TILES - 1);
    const i32 chunks = p.chunks, first = p.first_chunk + segment * p.segment_chunks, end = min(first + p.segment_chunks, p.end_chunk);
    const bool is_identity = SUMMARISES && tile >= VALUE_TILES;
    const Group group = group_of(number, p.extents);

    Record *ring = shared_memory<Record>(), *records = records_of(p, number);
    EACH(slot, DEPTH - 1) fetch(ring[slot], records[min(first + slot, end - 1)]), end_group_of_copies();
    ValuePatch ahead;
    ahead.load(p.values, group, first, value_tile);

    Matrix state[KEY_TILES];
    Summary* summaries = (Summary*)p.states + i64(number) * (p.segments - 1);
    // From one interval to the next. Even a warp that repeats a tile has its own, which no other can overwrite early.
    Matrix* carried = (Matrix*)p.states + i64(blockIdx.x) * KEY_TILES * blockDim.x + threadIdx.x;
    if (p.first_chunk > 0) EACH(key, KEY_TILES) state[key] = carried[key * blockDim.x];
    else EACH(key, KEY_TILES) {
        Patch<State, ROWS, 1> patch;
        patch.load(p.state, group, value_tile, key);
        patch.evaluate<false>(p.state, group, nullptr, state + key);
        state[key] = patch.padded(p.state, patch.trimmed(state[key]), 0.0f);
        if (SUMMARISES) ELEMENTS(r, c) state[key].at[r][c] = tile - VALUE_TILES == key && first_row() + r == first_column() + c;
    }
#pragma unroll 1
    for (int earlier = 0; JOINS && earlier < segment; ++earlier) join(state, summaries[earlier], tile);

    int slot = 0;
#pragma unroll 1
    for (i32 chunk = first; chunk < end; ++chunk) {
        const ValuePatch patch = ahead;
        ahead.load(p.values, group, chunk + 1, value_tile);
        await_copies_but<DEPTH - 2>();
        __syncthreads();
        Record& record = ring[slot];

        Matrix reads[PROBES + 1] = {};
        Stored* checkpoint = aligned<Stored>(p.checkpoints) + ((i64(number) * chunks + chunk) / 2 * VALUE_TILES + tile) * KEY_TILES;
        EACH(key, KEY_TILES) {
            const Factor factor = rounded(state[key]);
            if (CHECKPOINTS && chunk % 2 == 0) checkpoint[key].set(factor);
            EACH(probe, PROBES) multiply(reads[probe], factor, record.probe(probe, key).get());
        }
        Factor values[WRITES];
        find_values<false>(p, group, patch, record, reads, is_identity, values);
        find_values<true>(p, group, patch, record, reads, is_identity, values);
        EACH(key, KEY_TILES) {
            const Pack<float, 4> decay = pack_at<4>(record.decay[key] + first_column());
            ELEMENTS(r, c) state[key].at[r][c] *= decay.lanes[c];
            EACH(write, WRITES) multiply(state[key], values[write], record.key(write, key).get());
        }

        // All this runs while the tensor cores finish.
        fetch(ring[slot ? slot - 1 : DEPTH - 1], records[min(chunk + DEPTH - 1, end - 1)]);
        end_group_of_copies();
        slot = slot + 1 < DEPTH ? slot + 1 : 0;
        ValuePatch::prefetch(p.values, group, chunk + LEAD, value_tile);
        Matrix unused[Values::RESULTS];
        patch.evaluate<!SUMMARISES>(p.values, group, reads, unused);
    }
    await_copies_but<0>();

    EACH(key, KEY_TILES) {
        if (is_identity) {
            summaries[segment].transition[key][tile - VALUE_TILES].set(transposed(rounded(state[key])));
        } else if (SUMMARISES) {
            summaries[segment].offset[tile][key].set(rounded(state[key]));
        } else if (end == chunks) {
            Patch<State, ROWS, 1> patch;
            patch.load(p.state, group, tile, key);
            Matrix unused;
            patch.evaluate<true>(p.state, group, state + key, &unused);
        } else if (end == p.end_chunk) {
            carried[key * blockDim.x] = state[key];
        }
    }
}
