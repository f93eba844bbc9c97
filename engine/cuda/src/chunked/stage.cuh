// Neighbouring elements as they arrive from memory. Splitting half words at once would wait for a load that is far ahead.
template <class T, int N, bool IS_SPLIT = (sizeof(T) == 2 && N > 1)> struct Raw {
    Pack<T, N> pack;

    static INLINE Raw at(T* first) { return {pack_at<N>(first)}; }
    INLINE Pack<T, N> unpacked() const { return pack; }
};

template <class T, int N> struct Raw<T, N, true> {
    Pack<u32, N / 2> words;

    static INLINE Raw at(T* first) { return {pack_at<N / 2>((u32*)first)}; }

    INLINE Pack<T, N> unpacked() const {
        Pack<T, N> pack;
        EACH(i, N) pack.lanes[i] = T(words.lanes[i / 2] >> 16 * (i % 2));
        return pack;
    }
};
