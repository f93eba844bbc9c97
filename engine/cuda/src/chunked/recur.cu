// A warp takes 16 values of one state through the chunks of a segment, and keeps them in its registers throughout.
// The state lies transposed, values by keys, so that it is a factor of the next product just where it was summed.
//
// With several segments, a first launch that SUMMARISES finds what each does to any state: it runs from zeros, and
// further warps run the identity matrix with only the linear part of the values. The second joins those summaries.

constexpr int TILES = VALUE_TILES + (SUMMARISES ? KEY_TILES : 0), BLOCKS = (TILES + WARPS - 1) / WARPS;
typedef Patch<Values, COLUMNS, DIRECTION> ValuePatch;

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
        if (packet < PACKETS) start_copy((uint4*)&to + packet, (const uint4*)&from + packet);
    }
}

// The chunk's values, given what each step reads of the chunk's first state.
//
// A thread has four neighbouring steps, and goes through them in order. Each round gets four more steps right, and a
// product tells the later steps about them. The values may be any function of the reads, linear or not.
INLINE void solve(const Parameters& p, const Group& group, const ValuePatch& patch, bool is_identity, Record& record,
                  const Matrix* first_reads, Matrix (&values)[WRITES]) {
    Matrix reads[PROBES + 1], near[PROBES + 1][WRITES][2];
    Factor far[PROBES + 1][WRITES];
    EACH(probe, PROBES) reads[probe] = first_reads[probe];
    EACH(probe, PROBES) EACH(key, WRITES) {
        const Stored& overlap = record.overlap(probe, key);
        EACH(rows, 2) near[probe][key][rows] = widened(overlap.get(lane() % 4 * 9 + 4 * rows));
        far[probe][key] = first_row() / 4 == first_column() / 4 ? Factor{} : overlap.get();
    }
    EACH(round, (FEEDS_BACK ? 4 : 1)) {
        Matrix seen[PROBES + 1], results[Values::RESULTS];
        EACH(probe, PROBES) seen[probe] = reads[probe];
        EACH(time, 4) {
            patch.evaluate_step<false>(p.values, group, time, seen, results);
            EACH(key, WRITES) EACH(r, 2) {
                const float value = is_identity ? results[Values::RESULTS - WRITES + key].at[r][time] : results[key].at[r][time];
                values[key].at[r][time] = value;
                EACH(probe, PROBES) EACH(later, 4) {
                    if (later > time) seen[probe].at[r][later] += near[probe][key][later / 2].at[later % 2][time] * value;
                }
            }
        }
        EACH(probe, PROBES) EACH(key, WRITES) {
            multiply(reads[probe], first_column() / 4 == round ? rounded(values[key]) : Factor{}, far[probe][key]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) recur(const Parameters p) {
    await_earlier_kernels();
    const i32 number = blockIdx.x / BLOCKS, segment = blockIdx.y;
    // A warp with no tile of its own repeats the last, stores and all.
    const int tile = min(int(blockIdx.x % BLOCKS * WARPS + warp()), TILES - 1), value_tile = min(tile, VALUE_TILES - 1);
    const i32 chunks = p.chunks, first = segment * i32(p.segment_chunks), end = min(first + i32(p.segment_chunks), chunks);
    const bool is_identity = SUMMARISES && tile >= VALUE_TILES;
    const Group group = group_of(number, p.extents);

    Record *ring = shared_memory<Record>(), *records = aligned<Record>(p.records) + i64(number) * chunks;
    EACH(ahead, DEPTH - 1) fetch(ring[ahead], records[min(first + ahead, end - 1)]), end_group_of_copies();
    ValuePatch patches[2];
    EACH(ahead, 2) patches[ahead].load(p.values, group, first + ahead, value_tile);

    Matrix state[KEY_TILES];
    Summary* summaries = (Summary*)p.summaries + i64(number) * (p.segments - 1);
    EACH(key, KEY_TILES) {
        Patch<State, ROWS, 1> patch;
        patch.load(p.state, group, value_tile, key);
        patch.evaluate(p.state, group, state + key);
        if (SUMMARISES) ELEMENTS(r, c) state[key].at[r][c] = tile - VALUE_TILES == key && first_row() + r == first_column() + c;
    }
#pragma unroll 1
    for (int earlier = 0; JOINS && earlier < segment; ++earlier) join(state, summaries[earlier], tile);

    int slot = 0;
#pragma unroll 1
    for (i32 start = first; start < end; start += 2) EACH(within, 2) {
        await_copies_but<DEPTH - 2>();
        __syncthreads();
        fetch(ring[slot ? slot - 1 : DEPTH - 1], records[min(start + within + DEPTH - 1, end - 1)]);
        end_group_of_copies();
        Record& record = ring[slot];
        slot = slot + 1 < DEPTH ? slot + 1 : 0;

        Matrix reads[PROBES + 1] = {}, values[WRITES];
        Stored* checkpoint = aligned<Stored>(p.checkpoints) + ((i64(number) * chunks + start) / 2 * VALUE_TILES + tile) * KEY_TILES;
        EACH(key, KEY_TILES) {
            const Factor factor = rounded(state[key]);
            if (CHECKPOINTS && within == 0) checkpoint[key].set(factor);
            EACH(probe, PROBES) multiply(reads[probe], factor, record.probe(probe, key).get());
        }
        solve(p, group, patches[within], is_identity, record, reads, values);
        EACH(key, KEY_TILES) {
            const Pack<float, 4> decay = pack_at<4>(record.decay[key] + first_column());
            ELEMENTS(r, c) state[key].at[r][c] *= decay.lanes[c];
            EACH(write, WRITES) multiply(state[key], rounded(values[write]), record.key(write, key).get());
        }
        EACH(probe, PROBES) EACH(key, WRITES) multiply(reads[probe], rounded(values[key]), record.overlap(probe, key).get());
        if (!SUMMARISES) patches[within].store(p.values, group, reads);
        patches[within].load(p.values, group, start + within + 2, value_tile);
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
            patch.store(p.state, group, state + key);
        }
    }
}
