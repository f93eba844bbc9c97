// A block reads two states from the right for one span of steps. Side 0 runs forward through the span and side 1 backward,
// and each is known where it enters. A vector is a key and a value of one side, and reads the other side by its value.
//
// The span is halved, down to single steps. Each step starts with its read of the state that enters its block. Where the
// other half lies between, the read takes on that half's decay and its writes. The sum of the two states' product, which
// is the gradient of a decay, is handed down in the same way. Nothing is divided.

constexpr int VECTORS = FIRST_WRITES + SECOND_WRITES;
INLINE constexpr int side_of(int vector) { return vector >= FIRST_WRITES; }

struct Shared {
    Stored values[VECTORS][2][VALUE_TILES];
    // Within each of the two chunks, and then between them.
    Stored overlaps[2][FIRST_WRITES * SECOND_WRITES][3];

    // The reader's steps by the writer's.
    INLINE Stored& overlap(int reader, int writer, int where) {
        const int first = min(reader, writer), second = max(reader, writer) - FIRST_WRITES;
        return overlaps[side_of(reader)][first * SECOND_WRITES + second][where];
    }
};

typedef Patch<Values, ROWS, DIRECTION> ValuePatch;
typedef Patch<Keys, COLUMNS, DIRECTION> KeyPatch;

// What each tile of channels adds to each of a stage's sums, at each step of the span.
template <class Stage, class Patch, int TILES> struct Sums {
    float parts[Stage::SUMS + 1][TILES][2 * CHUNK];

    INLINE void add(const Patch& patch, int tile, const Matrix* results) {
        EACH(sum, Stage::SUMS) EACH(time, Patch::TIMES) {
            const float part = Patch::over_channels(patch.trimmed(results[Stage::RESULTS - Stage::SUMS + sum]), time);
            if (patch.first_channel % CHUNK == 0) parts[sum][tile][(patch.first_step + time) % (2 * CHUNK)] = part;
        }
    }

    // By the last warp, which has the least else to do.
    INLINE void store(const typename Stage::Parameters& p, const Group& group, i32 span) const {
        if (warp() != WARPS - 1) return;
        float totals[Stage::SUMS + 1] = {};
        EACH(sum, Stage::SUMS) EACH(tile, TILES) totals[sum] += parts[sum][tile][lane()];
        Patch::store_sums(p, group, 2 * CHUNK * span + lane(), totals);
    }
};

// `writing` in the halves of blocks that a side comes to first, and `other` in the rest.
INLINE Matrix by_side(int side, int half, const Matrix& writing, const Matrix& other) {
    return side ? by_halves<COLUMNS>(half, other, writing) : by_halves<COLUMNS>(half, writing, other);
}

// For blocks of 1, 2, 4, 8 and 16 steps.
struct Decays {
    // Of the other half of the next larger block, and from each step to where the side leaves its own.
    Matrix other[4], onward[5], whole;

    INLINE Decays(int side, const Matrix& decay) {
        onward[0] = filled(1.0f), whole = decay;
        EACH(level, 4) {
            other[level] = other_half<COLUMNS>(1 << level, whole);
            onward[level + 1] = onward[level] * by_side(side, 1 << level, other[level], filled(1.0f));
            whole = whole * other[level];
        }
    }
};

// The sum over each block of `2^level` steps, at all its steps.
INLINE Matrix block_sums(int level, Matrix x) {
    EACH(inner, 4) if (inner < level) x = x + other_half<COLUMNS>(1 << inner, x);
    return x;
}

// Only the pairs of steps that first meet in a block of `2 * half`, and in which the writer's side comes to it first.
INLINE Factor pairs_in(int half, int side, Factor x) {
    EACH(r, 2) EACH(c, 2) {
        u32 mask = 0;
        EACH(high, 2) {
            if (meet_in(half, r, c + 2 * high) && is_later<ROWS>(r, c, half) != side) mask |= 0xffffu << 16 * high;
        }
        EACH(part, PARTS) word(x.parts[part], r, c) &= mask;
    }
    return x;
}

INLINE void share_values(const Parameters& p, const Group& group, i32 span, Shared& shared) {
    constexpr int ROUNDS = (2 * VALUE_TILES + WARPS - 1) / WARPS;
    __shared__ Sums<Values, ValuePatch, VALUE_TILES> sums;
    ValuePatch patches[ROUNDS];
    EACH(round, ROUNDS) {
        const int job = min(round * WARPS + warp(), 2 * VALUE_TILES - 1);
        patches[round].load(p.values, group, 2 * span + job / VALUE_TILES, job % VALUE_TILES);
    }
    for (int tile = warp(); tile < KEY_TILES; tile += WARPS) {
        EACH(chunk, 2) KeyPatch::prefetch(p.keys, group, 2 * span + chunk, tile);
    }
    EACH(round, ROUNDS) {
        const int job = round * WARPS + warp(), chunk = job / VALUE_TILES, tile = job % VALUE_TILES;
        if (chunk >= 2) break;
        Matrix results[Values::RESULTS];
        patches[round].evaluate<true>(p.values, group, nullptr, results);
        sums.add(patches[round], tile, results);
        EACH(vector, VECTORS) {
            const Matrix value = patches[round].padded(p.values, patches[round].trimmed(results[vector]), 0.0f);
            shared.values[vector][chunk][tile].set(rounded(value));
        }
    }
    __syncthreads();
    sums.store(p.values, group, span);
    for (int job = warp(); job < 3 * FIRST_WRITES * SECOND_WRITES; job += WARPS) {
        const int where = job % 3, first = job / 3 / SECOND_WRITES, second = FIRST_WRITES + job / 3 % SECOND_WRITES;
        Matrix sums = {};
        EACH(tile, VALUE_TILES) {
            multiply(sums, shared.values[second][where > 0][tile].get(), shared.values[first][where == 1][tile].get());
        }
        shared.overlap(second, first, where).set(rounded(sums));
        shared.overlap(first, second, where).set(transposed(rounded(sums)));
    }
    __syncthreads();
}

// From a whole chunk down to its steps. `reads[VECTORS]` is the sum of the states' product.
INLINE void halve(Shared& shared, int chunk, const Matrix* decays, const Matrix* keys, Matrix* reads) {
    const Decays sides[2] = {Decays(0, decays[0]), Decays(1, decays[1])};
    EACH(finer, 4) {
        const int level = 3 - finer, half = 1 << level;
        Matrix met[2] = {};
        Factor written[VECTORS];
        EACH(vector, VECTORS) {
            const int side = side_of(vector);
            Matrix key = keys[vector] * sides[side].onward[level];
            // Where both halves are in one thread, this spares it the work for the half that is masked anyway.
            if (half < 4) key = by_side(side, half, key, filled(0.0f));
            written[vector] = rounded(key);
            met[side] = met[side] + key * reads[vector];
            reads[vector] = reads[vector] * by_side(side, half, sides[1 - side].other[level], filled(1.0f));
        }
        reads[VECTORS] = reads[VECTORS] * by_halves<COLUMNS>(half, sides[1].other[level], sides[0].other[level])
            + other_half<COLUMNS>(half, block_sums(level, by_halves<COLUMNS>(half, met[0], met[1])));
        EACH(reader, VECTORS) EACH(writer, VECTORS) {
            if (side_of(reader) == side_of(writer)) continue;
            const Factor overlap = pairs_in(half, side_of(writer), shared.overlap(reader, writer, chunk).get());
            multiply(reads[reader], written[writer], overlap);
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS_AT_ONCE) right_reads(const Parameters p) {
    await_earlier_kernels();
    Shared& shared = *shared_memory<Shared>();
    const i32 span = divide(i32(blockIdx.x), p.groups[0]), number = blockIdx.x - span * i32(p.groups[0].size);
    const Group group = group_of(number, p.extents);
    const i64 spans = p.chunks / 2;
    const Stored* checkpoints[2] = {
        aligned<Stored>(p.first) + (number * spans + span) * VALUE_TILES * KEY_TILES,
        aligned<Stored>(p.second) + (number * spans + spans - 1 - span) * VALUE_TILES * KEY_TILES,
    };
    share_values(p, group, span, shared);
    __shared__ Sums<Keys, KeyPatch, KEY_TILES> sums;

    // A warp takes 16 keys at a time. Its matrices have them as rows, and the steps of a chunk as columns.
#pragma unroll 1
    for (int tile = warp(); tile < KEY_TILES; tile += WARPS) {
        KeyPatch patches[2];
        EACH(chunk, 2) patches[chunk].load(p.keys, group, 2 * span + chunk, tile);
        Matrix reads[2][VECTORS + 1] = {}, product = {};
        EACH(part, VALUE_TILES) {
            Factor states[2];
            EACH(side, 2) states[side] = transposed(checkpoints[side][part * KEY_TILES + tile].get());
            multiply(product, states[0], states[1]);
            EACH(chunk, 2) EACH(vector, VECTORS) {
                multiply(reads[chunk][vector], states[1 - side_of(vector)], shared.values[vector][chunk][part].get());
            }
        }
        ELEMENTS(r, c) if (first_row() + r != first_column() + c) product.at[r][c] = 0.0f;
        product = block_sums(4, product);

        // The two chunks are the first two halves. Each side comes first to the chunk of its own number.
        Matrix results[Keys::RESULTS], whole[2];
        Factor written[VECTORS];
        EACH(chunk, 2) {
            patches[chunk].evaluate<false>(p.keys, group, nullptr, results);
            const Decays decays(chunk, patches[chunk].padded(p.keys, results[chunk], 1.0f));
            Matrix met = {};
            EACH(vector, VECTORS) if (side_of(vector) == chunk) {
                const Matrix key = results[2 + vector] * decays.onward[4];
                written[vector] = rounded(key);
                met = met + key * reads[chunk][vector];
            }
            whole[chunk] = decays.whole;
            reads[1 - chunk][VECTORS] = product * decays.whole + block_sums(4, met);
        }
        EACH(reader, VECTORS) {
            Matrix& read = reads[side_of(reader)][reader];
            read = read * whole[1 - side_of(reader)];
            EACH(writer, VECTORS) {
                if (side_of(reader) != side_of(writer)) multiply(read, written[writer], shared.overlap(reader, writer, 2).get());
            }
        }
        // Unrolled, this would spill, and take twice as long to compile.
#pragma unroll 1
        for (int chunk = 0; chunk < 2; ++chunk) {
            patches[0].evaluate<false>(p.keys, group, nullptr, results);
            EACH(side, 2) results[side] = patches[0].padded(p.keys, results[side], 1.0f);
            halve(shared, chunk, results, results + 2, reads[0]);
            patches[0].evaluate<true>(p.keys, group, reads[0], results);
            sums.add(patches[0], tile, results);
            patches[0] = patches[1];
            EACH(read, VECTORS + 1) reads[0][read] = reads[1][read];
        }
    }
    if (Keys::SUMS > 0) __syncthreads(), sums.store(p.keys, group, span);
}
