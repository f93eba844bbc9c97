// The indices that a lane asks for before it waits for any.
constexpr int BATCH = 8;

// A warp owns 32 columns of the rows whose low bits are its partition, in the table of its segment. It reads all the
// segment's indices and adds the updates for its own rows in order, which needs neither atomics nor a sort.
extern "C" __global__ void __launch_bounds__(THREADS) scatter_add(const Parameters p) {
    await_earlier_kernels();
    const int lane = threadIdx.x % 32;
    const i64 warp = (i64(blockIdx.x) * THREADS + threadIdx.x) / 32;
    const i64 partition = warp % p.partitions, column = warp / p.partitions * 32 + lane;
    if (column - lane >= p.columns) return;
    const bool active = column < p.columns;
    const i64 outer = active ? column / p.inner : 0, inner = column % p.inner;
    const auto source = p.source + outer * p.picked * p.inner + inner;
    const i64 corner = outer * p.rows * p.inner + inner, segment = blockIdx.y;
    const auto output = p.tables + segment * p.rows * p.columns + corner;
    if (!IN_PLACE && active) {
        for (i64 row = partition; row < p.rows; row += p.partitions) {
            output[row * p.inner] = segment == 0 ? loaded(p.output[corner + row * p.inner]) : Value(0);
        }
    }

    // The latest row stays in a register, since a frequent index comes many times running.
    i64 held = -1;
    Value total = 0;
    const i64 end = min(p.picked, (segment + 1) * p.length);
    for (i64 start = segment * p.length; start < end; start += 32 * BATCH) {
        i64 indices[BATCH];
#pragma unroll
        for (int part = 0; part < BATCH; ++part) {
            const i64 place = start + 32 * part + lane;
            indices[part] = place < end ? i64(p.indices[place]) : -1;
        }
#pragma unroll
        for (int part = 0; part < BATCH; ++part) {
            const i64 index = indices[part];
            const bool owned = u64(index) < u64(p.rows) && (index & (p.partitions - 1)) == partition;
            for (u32 owners = __ballot_sync(~0u, owned); owners; owners &= owners - 1) {
                const int next = __ffs(owners) - 1;
                const i64 row = __shfl_sync(~0u, index, next);
                if (!active) continue;
                const Value update = loaded(source[(start + 32 * part + next) * p.inner]);
                if (row != held) {
                    if (held >= 0) output[held * p.inner] = total;
                    total = output[row * p.inner];
                    held = row;
                }
                total = add(total, update);
            }
        }
    }
    if (held >= 0) output[held * p.inner] = total;
}
