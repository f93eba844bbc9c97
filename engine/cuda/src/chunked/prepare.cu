// A warp makes the record of one chunk. That needs no state, so all chunks are done at once.
//
// A key and a later probe first meet in a block of 2, 4, 8 or 16 steps. Both are decayed toward the middle of that
// block, and one product then gives all pairs that meet there. Nothing is divided, so any decay is safe.
extern "C" __global__ void __launch_bounds__(32 * WARPS) prepare(const Parameters p) {
    // A later interval is prepared while the one before is run. A spare block waits for that, so that the end of this
    // launch is the end of both.
    if (p.first_chunk == 0 || blockIdx.x == gridDim.x - 1) await_earlier_kernels();
    const i32 job = blockIdx.x * WARPS + warp(), earlier = divide(job, p.groups[0]), chunk = p.first_chunk + earlier;
    if (chunk >= p.end_chunk) return;
    const i32 number = job - earlier * i32(p.groups[0].size);
    const Group group = group_of(number, p.extents);
    Record& record = records_of(p, number)[chunk];

    typedef Patch<Keys, ROWS, DIRECTION> KeyPatch;
    KeyPatch ahead;
    ahead.load(p.keys, group, chunk, 0);
    Matrix overlaps[PROBES + 1][WRITES] = {}, sums[Keys::SUMS + 1] = {};
#pragma unroll 1
    for (int tile = 0; tile < KEY_TILES; ++tile) {
        const KeyPatch patch = ahead;
        ahead.load(p.keys, group, chunk, min(tile + 1, KEY_TILES - 1));
        Matrix results[Keys::RESULTS], *keys = results + 1, *probes = keys + WRITES;
        patch.evaluate<true>(p.keys, group, nullptr, results);
        EACH(result, Keys::RESULTS) results[result] = patch.trimmed(results[result]);
        EACH(sum, Keys::SUMS) sums[sum] = sums[sum] + probes[PROBES + sum];
        Matrix decay = patch.padded(p.keys, results[0], 1.0f);
        EACH(level, 4) {
            const int half = 1 << level;
            EACH(probe, PROBES) EACH(key, WRITES) {
                Matrix product = {}, &overlap = overlaps[probe][key];
                multiply(product, rounded(probes[probe]), rounded(keys[key]));
                ELEMENTS(r, c) if (meet_in(half, r, c) && is_later<ROWS>(r, c, half)) overlap.at[r][c] += product.at[r][c];
            }
            const Matrix other = other_half<ROWS>(half, decay);
            decay = decay * other;
            EACH(key, WRITES) keys[key] = keys[key] * by_halves<ROWS>(half, other, filled(1.0f));
            EACH(probe, PROBES) probes[probe] = probes[probe] * by_halves<ROWS>(half, filled(1.0f), other);
        }
        EACH(probe, PROBES) record.probe(probe, tile).set(rounded(probes[probe]));
        EACH(key, WRITES) record.key(key, tile).set(transposed(rounded(keys[key])));
        const float* row = decay.at[0];
        if (first_row() == 0) pack_at<4>(record.decay[tile] + first_column()) = {{row[0], row[1], row[2], row[3]}};
    }
    EACH(probe, PROBES) EACH(key, WRITES) record.overlap(probe, key).set(rounded(overlaps[probe][key]));
    EACH(r, 2) {
        float totals[Keys::SUMS + 1];
        EACH(sum, Keys::SUMS) totals[sum] = KeyPatch::over_channels(sums[sum], r);
        if (first_column() == 0) KeyPatch::store_sums(p.keys, group, CHUNK * chunk + first_row() + r, totals);
    }
    if (!INVERTED) return;

    __syncwarp();
    ValuePatch patch;
    patch.load(p.values, group, chunk, 0);
#pragma unroll 1
    for (int from = 0; from < WRITES; ++from) {
        if (!feeds_back(from)) continue;
        Matrix none[PROBES + 1] = {}, taken[WRITES];
        solve<true>(p, group, patch, record, none, from, taken);
        EACH_FEEDBACK(write) record.inverse(write, from).set(transposed(rounded(taken[write])));
    }
}
