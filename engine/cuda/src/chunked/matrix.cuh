// Matrices of 16 x 16 that a warp holds between its threads, and their products on tensor cores.
//
// A thread has two neighbouring rows and four neighbouring columns. That is not how `mma` numbers them, but a product does
// not mind an order of its own, if every axis has the same.

constexpr int CHUNK = 16;
#define ELEMENTS(row, column) EACH(row, 2) EACH(column, 4)

INLINE int warp() { return threadIdx.x / 32; }
INLINE int lane() { return threadIdx.x % 32; }
INLINE int first_row() { return lane() / 4 * 2; }
INLINE int first_column() { return lane() % 4 * 4; }

struct alignas(16) Matrix {
    float at[2][4];
};

INLINE Matrix filled(float x) { return {{{x, x, x, x}, {x, x, x, x}}}; }

INLINE Matrix operator*(Matrix a, const Matrix& b) {
    ELEMENTS(r, c) a.at[r][c] *= b.at[r][c];
    return a;
}

INLINE Matrix operator+(Matrix a, const Matrix& b) {
    ELEMENTS(r, c) a.at[r][c] += b.at[r][c];
    return a;
}

// A matrix as a sum of PARTS matrices of bf16. Word `r + 2 * c` has the elements `[r][c]` and `[r][c + 2]`.
struct Factor {
    uint4 parts[PARTS];
};

INLINE u32& word(uint4& part, int r, int c) { return c ? (r ? part.w : part.z) : (r ? part.y : part.x); }

INLINE Matrix widened(uint4 part) {
    Matrix x;
    ELEMENTS(r, c) x.at[r][c] = __uint_as_float(c < 2 ? word(part, r, c) << 16 : word(part, r, c - 2) & 0xffff0000u);
    return x;
}

INLINE Matrix widened(const Factor& factor) {
    Matrix x = widened(factor.parts[0]);
    EACH(part, PARTS - 1) x = x + widened(factor.parts[part + 1]);
    return x;
}

INLINE Factor rounded(Matrix x) {
    Factor factor;
    EACH(part, PARTS) {
        EACH(r, 2) EACH(c, 2) word(factor.parts[part], r, c) = pair_bf16(x.at[r][c], x.at[r][c + 2]);
        x = x + widened(factor.parts[part]) * filled(-1.0f);
    }
    return factor;
}

INLINE Factor transposed(Factor x) {
    Factor turned;
    EACH(part, PARTS) EACH(r, 2) EACH(c, 2) word(turned.parts[part], c, r) = transpose_8x8(word(x.parts[part], r, c));
    return turned;
}

// Adds `x @ y.T` to the sums.
INLINE void multiply(Matrix& sums, const Factor& x, Factor y) {
    // A tensor core rounds its sums toward zero, which would shrink an exact state over many chunks.
    Matrix product = PARTS == 1 ? sums : filled(0.0f);
    EACH(order, PARTS) EACH(part, PARTS - order) EACH(c, 2) {
        uint4& other = y.parts[PARTS - 1 - order - part];
        float(&at)[2][4] = product.at;
        mma(at[0][c], at[0][c + 2], at[1][c], at[1][c + 2], x.parts[part], word(other, c, 0), word(other, c, 1));
    }
    sums = PARTS == 1 ? product : sums + product;
}

// A factor in memory, which a warp moves with one access for each part. Its words lie in the pairs that `y` is taken in.
struct Stored {
    uint4 parts[PARTS][32];

    INLINE Factor get(int holder = lane()) const {
        Factor factor;
        EACH(part, PARTS) factor.parts[part] = paired(parts[part][holder]);
        return factor;
    }

    INLINE void set(const Factor& factor) { EACH(part, PARTS) parts[part][lane()] = paired(factor.parts[part]); }
    static INLINE uint4 paired(uint4 words) { return {words.x, words.z, words.y, words.w}; }
};

template <class T> INLINE T* aligned(u8* bytes) { return (T*)(bytes + (-u64(bytes) & (ALIGNMENT - 1))); }

// Where a chunk's steps lie in a matrix. The other axis has channels.
enum Steps { ROWS, COLUMNS };

// Whether an element's step is in the later half of its block of `2 * half` steps.
template <Steps STEPS> INLINE bool is_later(int r, int c, int half) {
    return (STEPS == ROWS ? first_row() + r : first_column() + c) & half;
}

// One matrix in the earlier halves of such blocks, and another in the later.
template <Steps STEPS> INLINE Matrix by_halves(int half, Matrix earlier, const Matrix& later) {
    ELEMENTS(r, c) if (is_later<STEPS>(r, c, half)) earlier.at[r][c] = later.at[r][c];
    return earlier;
}

// What the other half of each block has, where all steps of a half have the same.
template <Steps STEPS> INLINE Matrix other_half(int half, const Matrix& x) {
    Matrix other;
    ELEMENTS(r, c) {
        if (STEPS == ROWS && half < 2) other.at[r][c] = x.at[r ^ 1][c];
        else if (STEPS == ROWS) other.at[r][c] = r ? other.at[0][c] : __shfl_xor_sync(~0u, x.at[0][c], 2 * half);
        else if (half < 4) other.at[r][c] = x.at[r][c ^ half];
        else other.at[r][c] = c ? other.at[r][0] : __shfl_xor_sync(~0u, x.at[r][0], half / 4);
    }
    return other;
}

// Whether the steps of an element's row and column first meet in a block of `2 * half`.
INLINE bool meet_in(int half, int r, int c) { return ((first_row() + r) ^ (first_column() + c)) / half == 1; }
