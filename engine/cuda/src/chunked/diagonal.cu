// A scan whose next states are affine in the states, with the steps dealt out to the warps of a block.
//
// In each round, a warp finds what its STEPS steps do to any states. The block joins those, and the warp then runs its
// steps from their true start, on inputs that it still holds. With several segments, a first launch SUMMARISES each.

constexpr int N = PACKED ? Step::LANES : 1;

struct States {
    float at[STATES][N];
};

struct alignas(16) Affine {
    States offset, columns[STATES];

    // A gain of zero, such as a reset, lets nothing through. A state of zero stays so, even if the gain has overflowed.
    INLINE States applied(const States& x, States sums) const {
        EACH(from, STATES) EACH(to, STATES) EACH(i, N) {
            const float gain = columns[from].at[to][i];
            if (gain != 0.0f && x.at[from][i] != 0.0f) sums.at[to][i] += gain * x.at[from][i];
        }
        return sums;
    }
};

INLINE Affine identity() {
    Affine same = {};
    EACH(state, STATES) EACH(i, N) same.columns[state].at[state][i] = 1.0f;
    return same;
}

// The next states, or with `is_linear` only what the states add to them.
INLINE States advance(const Parameters& p, const Step::Index* at, const Step::Loaded<N>& loaded, const States& x,
                      bool is_linear, bool stores) {
    float results[2 * STATES][N];
    Step::evaluate<N>(p.step, at, loaded, x.at, results, stores);
    States next;
    EACH(state, STATES) EACH(i, N) next.at[state][i] = results[is_linear * STATES + state][i];
    return next;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) diagonal(const Parameters p) {
    await_earlier_kernels();
    const i32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, segment = blockIdx.y, steps = p.step.steps;
    // A thread with no column of its own repeats the last.
    const i32 columns = p.columns, column = min(i32(blockIdx.x) * 32 + lane, columns - 1), row = divide(column, p.packs[0]);
    const bool is_own = blockIdx.x * 32 + lane < columns;
    const i32 first = segment * i32(p.segment_steps), end = min(first + i32(p.segment_steps), steps);
    Step::Index at[3] = {0, row, N * (column - row * i32(p.packs[0].size))};
    const State::Index state_at[3] = {0, row, State::Index(at[2])};

    Step::Loaded<N> ahead[STEPS];
    EACH(step, STEPS) at[0] = min(first + warp * STEPS + step, steps - 1), ahead[step] = Step::load<N>(p.step, at);
    Affine whole = identity(), *summaries = (Affine*)p.summaries + column;
    const State::Loaded<N> initial = State::load<N>(p.state, state_at);
    if (!SUMMARISES) State::evaluate<N>(p.state, state_at, initial, whole.columns[0].at, whole.offset.at, false);
    for (int earlier = 0; !SUMMARISES && earlier < segment; ++earlier) {
        const Affine summary = summaries[earlier * columns];
        whole.offset = summary.applied(whole.offset, summary.offset);
    }

    Affine(*pieces)[WARPS][32] = shared_memory<Affine[WARPS][32]>();
    int parity = 0;
#pragma unroll 1
    for (i32 round = first; round < end; round += WARPS * STEPS, parity ^= 1) {
        const i32 start = round + warp * STEPS;
        Step::Loaded<N> loaded[STEPS];
        EACH(step, STEPS) {
            loaded[step] = ahead[step];
            at[0] = min(start + WARPS * STEPS + step, end - 1);
            ahead[step] = Step::load<N>(p.step, at);
        }
        Affine own = identity();
        EACH(step, STEPS) if (start + step < end) {
            own.offset = advance(p, at, loaded[step], own.offset, false, false);
            EACH(state, STATES) own.columns[state] = advance(p, at, loaded[step], own.columns[state], true, false);
        }
        pieces[parity][warp][lane] = own;
        __syncthreads();
        States states = whole.offset;
        EACH(other, WARPS) {
            if (other == warp) states = whole.offset;
            const Affine piece = pieces[parity][other][lane];
            whole.offset = piece.applied(whole.offset, piece.offset);
            if (SUMMARISES) EACH(state, STATES) whole.columns[state] = piece.applied(whole.columns[state], {});
        }
        if (SUMMARISES) continue;
        EACH(step, STEPS) if (start + step < end) at[0] = start + step, states = advance(p, at, loaded[step], states, false, is_own);
        States unused;
        State::evaluate<N>(p.state, state_at, initial, states.at, unused.at, is_own && u32(steps - 1 - start) < STEPS);
    }
    if (SUMMARISES && warp == 0 && is_own) summaries[segment * columns] = whole;
}
