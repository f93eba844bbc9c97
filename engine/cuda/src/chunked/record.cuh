// Whether the value of a write depends on the reads, and how many before it do.
INLINE constexpr bool feeds_back(int write) { return FEEDBACK >> write & 1; }
INLINE constexpr int feedback_before(int write) {
    int count = 0;
    EACH(other, WRITES) count += other < write && feeds_back(other);
    return count;
}
#define EACH_FEEDBACK(write) EACH(write, WRITES) if (feeds_back(write))

// All that a chunk needs besides the state and the values.
struct Record {
    static constexpr int VECTORS = (PROBES + WRITES) * KEY_TILES;

    Stored factors[VECTORS + PROBES * WRITES + INVERTED * INVERTED];
    // Of the whole chunk.
    float decay[KEY_TILES][CHUNK];

    // Steps by channels, decayed from the start of the chunk.
    INLINE Stored& probe(int index, int tile) { return factors[index * KEY_TILES + tile]; }
    // Channels by steps, decayed to the end of the chunk.
    INLINE Stored& key(int index, int tile) { return probe(PROBES + index, tile); }
    // How much each step's read sees of each earlier step's value.
    INLINE Stored& overlap(int probe, int key) { return factors[VECTORS + probe * WRITES + key]; }
    // Where the values are affine in the reads: how much each step's value takes of what each step would write if it
    // saw none of the values that feed back. It is the inverse of a triangular matrix.
    INLINE Stored& inverse(int write, int from) { return overlap(PROBES, feedback_before(write) * INVERTED + feedback_before(from)); }
};

// A state's records, by chunk. Only those of the interval exist.
INLINE Record* records_of(const Parameters& p, i32 number) {
    return (Record*)p.records + number * (p.end_chunk - p.first_chunk) - p.first_chunk;
}

typedef Patch<Values, COLUMNS, DIRECTION> ValuePatch;

// The values that feed back, given what each step reads of all else. With IS_LINEAR, they are instead the linear parts
// of the values, with the identity matrix added to the one of the number `unit`.
//
// A thread has four neighbouring steps, and goes through them in order. Each round gets four more steps right, and a
// product tells the later steps about them. The values may be any function of the reads.
template <bool IS_LINEAR>
INLINE void solve(const Parameters& p, const Group& group, const ValuePatch& patch, Record& record,
                  const Matrix* first_reads, int unit, Matrix (&values)[WRITES]) {
    Matrix reads[PROBES + 1], near[PROBES + 1][WRITES][2];
    Factor far[PROBES + 1][WRITES];
    EACH(probe, PROBES) reads[probe] = first_reads[probe];
    EACH(probe, PROBES) EACH_FEEDBACK(key) {
        const Stored& overlap = record.overlap(probe, key);
        EACH(rows, 2) near[probe][key][rows] = widened(overlap.get(lane() % 4 * 9 + 4 * rows));
        far[probe][key] = first_row() / 4 == first_column() / 4 ? Factor{} : overlap.get();
    }
    EACH(round, 4) {
        Matrix seen[PROBES + 1], results[Values::RESULTS];
        EACH(probe, PROBES) seen[probe] = reads[probe];
        EACH(time, 4) {
            patch.evaluate_step<false>(p.values, group, time, seen, results);
            EACH_FEEDBACK(write) EACH(r, 2) {
                float value = results[IS_LINEAR * WRITES + write].at[r][time];
                if (IS_LINEAR) value += write == unit && first_row() + r == first_column() + time;
                values[write].at[r][time] = value = patch.has_step(p.values, time) ? value : 0.0f;
                EACH(probe, PROBES) EACH(later, 4) {
                    if (later > time) seen[probe].at[r][later] += near[probe][write][later / 2].at[later % 2][time] * value;
                }
            }
        }
        EACH(probe, PROBES) EACH_FEEDBACK(write) {
            multiply(reads[probe], first_column() / 4 == round ? rounded(values[write]) : Factor{}, far[probe][write]);
        }
    }
}
