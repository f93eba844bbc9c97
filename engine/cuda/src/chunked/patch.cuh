// What a stage reads and writes for 16 steps of 16 channels. Loading is apart from evaluating, so that it can be far ahead.

// The indices of one state along the axes between the steps and the channels.
struct Group {
    i32 at[RANK - 1];
};

INLINE Group group_of(i32 number, const Divisor* extents) {
    Group group;
    unflatten<0, RANK - 2>(number, extents, group.at);
    return group;
}

// Steps past the end, and channels past the width, give zeros and store nothing.
template <class Stage, Steps STEPS, int DIRECTION> struct Patch {
    typedef typename Stage::Parameters Parameters;
    typedef typename Stage::Index Index;
    static constexpr int TIMES = STEPS == ROWS ? 2 : 4, CHANNELS = 8 / TIMES, N = PACKED ? CHANNELS : 1;

    typename Stage::template Loaded<N> loaded[TIMES][CHANNELS / N];
    i32 first_step, first_channel;

    // Chunks count in the direction of the recurrence, over a whole number of spans.
    INLINE void load(const Parameters& p, const Group& group, i32 chunk, i32 tile) {
        const i32 steps = CHUNK * chunk + (STEPS == ROWS ? first_row() : first_column());
        first_step = DIRECTION > 0 ? steps : ((i32(p.steps) - 1) | (2 * CHUNK - 1)) - steps;
        first_channel = CHUNK * tile + (STEPS == ROWS ? first_column() : first_row());
        EACH(time, TIMES) EACH(pack, CHANNELS / N) {
            Index at[RANK];
            locate(p, group, time, pack, at);
            loaded[time][pack] = Stage::template load<N>(p, at);
        }
    }

    INLINE bool has_step(const Parameters& p, int time) const { return u32(first_step + DIRECTION * time) < u32(p.steps); }

    // For one of the thread's steps.
    template <bool STORES>
    INLINE void evaluate_step(const Parameters& p, const Group& group, int time, const Matrix* given, Matrix* results) const {
        EACH(pack, CHANNELS / N) {
            const bool is_inside = has_step(p, time) && (!Stage::IS_RAGGED || first_channel + N * pack < Stage::WIDTH);
            float in[Stage::GIVEN + 1][N], out[Stage::RESULTS][N];
            EACH(index, Stage::GIVEN) EACH(i, N) in[index][i] = element(given[index], time, N * pack + i);
            Index at[RANK];
            locate(p, group, time, pack, at);
            Stage::template evaluate<N>(p, at, loaded[time][pack], in, out, STORES && is_inside);
            EACH(index, Stage::RESULTS) EACH(i, N) element(results[index], time, N * pack + i) = is_inside ? out[index][i] : 0.0f;
        }
    }

    INLINE void evaluate(const Parameters& p, const Group& group, Matrix* results) const {
        const Matrix given[Stage::GIVEN + 1] = {};
        EACH(time, TIMES) evaluate_step<false>(p, group, time, given, results);
    }

    INLINE void store(const Parameters& p, const Group& group, const Matrix* given) const {
        Matrix results[Stage::RESULTS];
        EACH(time, TIMES) evaluate_step<true>(p, group, time, given, results);
    }

    // A decay that keeps the state as it is in the steps past the end.
    INLINE Matrix as_decay(const Parameters& p, Matrix x) const {
        EACH(time, TIMES) EACH(channel, CHANNELS) if (!has_step(p, time)) element(x, time, channel) = 1.0f;
        return x;
    }

    template <class M> static INLINE auto& element(M& x, int time, int channel) {
        return STEPS == ROWS ? x.at[time][channel] : x.at[channel][time];
    }

    // The nearest element that exists.
    INLINE void locate(const Parameters& p, const Group& group, int time, int pack, Index* at) const {
        at[0] = min(u32(first_step + DIRECTION * time), u32(p.steps) - 1);
        EACH(axis, RANK - 2) at[axis + 1] = group.at[axis];
        at[RANK - 1] = Stage::IS_RAGGED ? min(first_channel + N * pack, Stage::WIDTH - N) : first_channel + N * pack;
    }
};
