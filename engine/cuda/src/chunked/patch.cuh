// What a stage reads and writes for 16 steps of 16 channels. Loading is apart from evaluating, so that it can be ahead.

// The indices of one state along the axes between the steps and the channels.
struct Group {
    i32 at[RANK - 1];
};

INLINE Group group_of(i32 number, const Divisor* extents) {
    Group group;
    unflatten<0, RANK - 2>(number, extents, group.at);
    return group;
}

// Steps count in the direction of the recurrence, over a whole number of spans. A step or a channel that does not exist
// repeats the last, and stores nothing.
template <class Stage, Steps STEPS, int DIRECTION> struct Patch {
    typedef typename Stage::Parameters Parameters;
    typedef typename Stage::Index Index;
    static constexpr int TIMES = STEPS == ROWS ? 2 : 4, CHANNELS = 8 / TIMES, N = PACKED ? CHANNELS : 1;

    typename Stage::template Loaded<N> loaded[TIMES][CHANNELS / N];
    i32 first_step, first_channel;

    INLINE void load(const Parameters& p, const Group& group, i32 chunk, i32 tile) {
        first_step = CHUNK * chunk + (STEPS == ROWS ? first_row() : first_column());
        first_channel = CHUNK * tile + (STEPS == ROWS ? first_column() : first_row());
        EACH(time, TIMES) EACH(pack, CHANNELS / N) {
            loaded[time][pack] = Stage::template load<N>(p, locate(p, group, first_step + time, first_channel + N * pack).at);
        }
    }

    // Has L2 fetch what a later load will want. Unlike a load, this never holds the warp up.
    static INLINE void prefetch(const Parameters& p, const Group& group, i32 chunk, i32 tile) {
        Stage::prefetch(p, locate(p, group, CHUNK * chunk + lane() % CHUNK, CHUNK * tile + lane() / CHUNK * 8).at);
    }

    INLINE bool has_step(const Parameters& p, int time) const { return time_of(p, first_step + time) < u32(p.steps); }
    INLINE bool has_channel(int channel) const { return !Stage::IS_RAGGED || first_channel + channel < Stage::WIDTH; }

    // For one of the thread's steps. Without `given`, the results must not depend on any.
    template <bool STORES>
    INLINE void evaluate_step(const Parameters& p, const Group& group, int time, const Matrix* given, Matrix* results) const {
        EACH(pack, CHANNELS / N) {
            float in[Stage::GIVEN + 1][N], out[Stage::RESULTS][N];
            EACH(index, Stage::GIVEN) EACH(i, N) in[index][i] = given ? element(given[index], time, N * pack + i) : 0.0f;
            const Place place = locate(p, group, first_step + time, first_channel + N * pack);
            Stage::template evaluate<N>(p, place.at, loaded[time][pack], in, out, STORES && has_channel(N * pack) && has_step(p, time));
            EACH(index, Stage::RESULTS) EACH(i, N) element(results[index], time, N * pack + i) = out[index][i];
        }
    }

    template <bool STORES> INLINE void evaluate(const Parameters& p, const Group& group, const Matrix* given, Matrix* results) const {
        EACH(time, TIMES) evaluate_step<STORES>(p, group, time, given, results);
    }

    // With `fill` at the steps that do not exist.
    INLINE Matrix padded(const Parameters& p, Matrix x, float fill) const {
        EACH(time, TIMES) EACH(channel, CHANNELS) if (!has_step(p, time)) element(x, time, channel) = fill;
        return x;
    }

    // With zeros in the channels that do not exist.
    INLINE Matrix trimmed(Matrix x) const {
        EACH(time, TIMES) EACH(channel, CHANNELS) if (!has_channel(channel)) element(x, time, channel) = 0.0f;
        return x;
    }

    // The sum of the 16 channels at one of the thread's steps.
    static INLINE float over_channels(const Matrix& x, int time) {
        float sum = element(x, time, 0);
        EACH(channel, CHANNELS - 1) sum += element(x, time, channel + 1);
        EACH(bit, 5) if ((bit < 2) == (STEPS == ROWS)) sum += __shfl_xor_sync(~0u, sum, 1 << bit);
        return sum;
    }

    static INLINE void store_sums(const Parameters& p, const Group& group, i32 step, const float* sums) {
        if (time_of(p, step) < u32(p.steps)) Stage::store_sums(p, locate(p, group, step, 0).at, sums);
    }

    template <class M> static INLINE auto& element(M& x, int time, int channel) {
        return STEPS == ROWS ? x.at[time][channel] : x.at[channel][time];
    }

    static INLINE u32 time_of(const Parameters& p, i32 step) {
        return DIRECTION > 0 ? step : ((i32(p.steps) - 1) | (2 * CHUNK - 1)) - step;
    }

    struct Place {
        Index at[RANK];
    };

    // The nearest element that exists.
    static INLINE Place locate(const Parameters& p, const Group& group, i32 step, i32 channel) {
        Place place = {{Index(min(time_of(p, step), u32(p.steps) - 1))}};
        EACH(axis, RANK - 2) place.at[axis + 1] = group.at[axis];
        place.at[RANK - 1] = Stage::IS_RAGGED ? min(channel, Stage::WIDTH - N) : channel;
        return place;
    }
};
