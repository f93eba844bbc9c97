// All that a chunk needs besides the state and the values.
struct Record {
    Stored factors[(PROBES + WRITES) * KEY_TILES + PROBES * WRITES];
    // Of the whole chunk.
    float decay[KEY_TILES][CHUNK];

    // Steps by channels, decayed from the start of the chunk.
    INLINE Stored& probe(int index, int tile) { return factors[index * KEY_TILES + tile]; }
    // Channels by steps, decayed to the end of the chunk.
    INLINE Stored& key(int index, int tile) { return probe(PROBES + index, tile); }
    // How much each step's read sees of each earlier step's value.
    INLINE Stored& overlap(int probe, int key) { return factors[(PROBES + WRITES) * KEY_TILES + probe * WRITES + key]; }
};
