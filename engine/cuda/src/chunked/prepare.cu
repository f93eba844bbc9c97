// A warp makes the record of one chunk. That needs no state, so all chunks are done at once.
//
// A key and a later probe first meet in a block of 2, 4, 8 or 16 steps. Both are decayed toward the middle of that
// block, and one product then gives all pairs that meet there. Nothing is divided, so any decay is safe.
extern "C" __global__ void __launch_bounds__(32 * WARPS) prepare(const Parameters p) {
    await_earlier_kernels();
    const i32 job = blockIdx.x * WARPS + warp(), chunk = divide(job, p.groups[0]);
    if (chunk >= p.chunks) return;
    const i32 number = job - chunk * i32(p.groups[0].size);
    const Group group = group_of(number, p.extents);
    Record& record = aligned<Record>(p.records)[number * p.chunks + chunk];

    Matrix overlaps[PROBES + 1][WRITES] = {};
#pragma unroll 1
    for (int first = 0; first < KEY_TILES; first += TILES_AT_ONCE) {
        Patch<Keys, ROWS, DIRECTION> patches[TILES_AT_ONCE];
        EACH(tile, TILES_AT_ONCE) patches[tile].load(p.keys, group, chunk, first + tile);
        EACH(tile, TILES_AT_ONCE) {
            Matrix vectors[1 + WRITES + PROBES];
            patches[tile].evaluate(p.keys, group, vectors);
            Matrix decay = patches[tile].as_decay(p.keys, vectors[0]), *keys = vectors + 1, *probes = keys + WRITES;
            EACH(level, 4) {
                const int half = 1 << level;
                EACH(probe, PROBES) EACH(key, WRITES) {
                    Matrix product = {};
                    multiply(product, rounded(probes[probe]), rounded(keys[key]));
                    ELEMENTS(r, c) {
                        if (meet_in(half, r, c) && is_later<ROWS>(r, c, half)) overlaps[probe][key].at[r][c] += product.at[r][c];
                    }
                }
                const Matrix other = other_half<ROWS>(half, decay);
                decay = decay * other;
                EACH(key, WRITES) keys[key] = keys[key] * by_halves<ROWS>(half, other, filled(1.0f));
                EACH(probe, PROBES) probes[probe] = probes[probe] * by_halves<ROWS>(half, filled(1.0f), other);
            }
            EACH(probe, PROBES) record.probe(probe, first + tile).set(rounded(probes[probe]));
            EACH(key, WRITES) record.key(key, first + tile).set(transposed(rounded(keys[key])));
            const float* row = decay.at[0];
            if (first_row() == 0) pack_at<4>(record.decay[first + tile] + first_column()) = {{row[0], row[1], row[2], row[3]}};
        }
    }
    EACH(probe, PROBES) EACH(key, WRITES) record.overlap(probe, key).set(rounded(overlaps[probe][key]));
}
