// What the two convolution kernels share: the tensor cores' instructions, and staging a box of voxels in shared
// memory. CONSTANTS is a vg_mma_blocking.
//
// A block stages, waits, multiplies, and starts over. It does not overlap these by itself: two or three blocks
// share a multiprocessor, and while one waits for memory another keeps the tensor cores busy.
#include "packed.cuh"

constexpr vg_mma_blocking BLOCKING = CONSTANTS;
constexpr int M_TILES = BLOCKING.m_tiles, N_TILES = BLOCKING.n_tiles;
constexpr int M_WARPS = BLOCKING.m_warps, N_WARPS = BLOCKING.n_warps, K_WARPS = BLOCKING.k_warps;
constexpr int THREADS = 32 * M_WARPS * N_WARPS * K_WARPS;

// Device code may not refer to the object itself. A local copy folds into constants.
#define WITH_BLOCKING(name) constexpr vg_mma_blocking name = BLOCKING

#define MMA_KERNEL extern "C" __global__ __launch_bounds__(THREADS, BLOCKING.resident) void

extern __shared__ uint4 staged[];

// The numbers of a thread and its block, made to look as if they changed with each turn of a loop. Otherwise
// the compiler works out every address that follows from them before the loop, and keeps dozens in the
// registers that the sums need. A turn is below 2^31.
struct indices {
    unsigned thread, block, zero;

    __device__ explicit indices(unsigned turn) {
        asm volatile("shr.u32 %0, %0, 31;" : "+r"(turn));
        thread = threadIdx.x + turn, block = blockIdx.x + turn, zero = turn;
        __builtin_assume(thread < THREADS);
    }
};

// A loop that stays one if it `repeats`. The assembler unrolls short loops whose count it knows, even when
// asked not to.
#define FOR_ROLLED(i, end, step, repeats, own)                        \
    _Pragma("unroll 1") for (int i = 0, i##_goes_on = 1; i##_goes_on; \
                             i += (step), i##_goes_on = (repeats) && i < (int)((end) + (own).zero))

// ---- Instructions ----

INLINE unsigned address_of(const void *shared) {
    return __cvta_generic_to_shared(shared);
}

// A chunk that does not exist is not read, and arrives as zeros.
INLINE void start_copy(unsigned to, const uint4 *from, bool exists) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists ? 16 : 0)
                 : "memory");
}

INLINE void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Lane l gives the address of row l % 8 of matrix l / 8, which goes to word l / 8 of all lanes.
#define LOAD_MATRICES(name, variant)                                                                \
    INLINE void name(unsigned(&words)[4], unsigned address, bool all_four = true) {                 \
        if (all_four)                                                                               \
            asm volatile("ldmatrix.sync.aligned.m8n8.x4" variant ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
                         : "r"(address)                                                             \
                         : "memory");                                                               \
        else                                                                                        \
            asm volatile("ldmatrix.sync.aligned.m8n8.x2" variant ".shared.b16 {%0,%1}, [%2];"       \
                         : "=r"(words[0]), "=r"(words[1])                                           \
                         : "r"(address)                                                             \
                         : "memory");                                                               \
    }
LOAD_MATRICES(load_matrices, "")
LOAD_MATRICES(load_matrices_transposed, ".trans")

// c += a b, where c is 16 by 8 and the sum runs over 16 values of bf16 or 8 of TF32. Lane 4 g + t holds columns
// 2 t and 2 t + 1 of rows g and g + 8.
INLINE void multiply_add(float (&c)[4], const unsigned (&a)[4], const unsigned *b) {
#define MMA(form)                                                                                  \
    asm volatile("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if (IS_BF16)
        MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
    else
        MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

// ---- Tiles ----

struct tile_place {
    int sample, first[3];
};

INLINE tile_place place_of_tile(unsigned tile, const vg_mma_walk &walk) {
    WITH_BLOCKING(b);
    tile_place place;
    FOR_UNROLLED (i, 3) place.first[2 - i] = divide(tile, walk.tiles[2 - i]) * b.axes[2 - i].tile;
    place.sample = tile;
    return place;
}

// A column is the positions of a tile with one depth and eight neighbouring widths. Its rows are eight voxels
// each, as ldmatrix wants them, and moving one tap along H only moves to another row.
INLINE int depth_of_column(int column) {
    WITH_BLOCKING(b);
    return (unsigned)column / (b.axes[2].tile / 8);
}

INLINE int width_of_column(int column) {
    WITH_BLOCKING(b);
    return (unsigned)column % (b.axes[2].tile / 8) * 8;
}

INLINE int place_of_entry(const vg_box &box, unsigned entry) {
    return entry % box.stride * ((box.extent[2] + box.stride - 1) / box.stride) + entry / box.stride;
}

// Where the first tap reads the first voxel of a column, within one chunk of the halo.
INLINE int halo_of_column(int column) {
    WITH_BLOCKING(b);
    return depth_of_column(column) * b.axes[0].stride * b.halo.extent[1] * b.halo.row + width_of_column(column);
}

// ---- Staging ----

// One thread's share of a box: one chunk, of some places, in every plane. Eight neighbouring threads take two
// chunks of four places. So they read whole sectors, and as a pitch is 4 over a multiple of 8, write all banks.
//
// The values are copied as they are. Once they have arrived, the same thread normalises them where they lie, or
// rounds them to TF32. Padding is left out of that, and so stays zero.
struct stager {
    vg_box box;
    vg_packed_part part;
    int chunk, first_place, sample, origin[3], size[3];
    uint4 *target;

    __device__ stager(unsigned t, const vg_box &shape, uint4 *memory, const vg_packed_operand &operand,
                      int first_chunk, const int (&tensor_size)[3], int of_sample, int d, int h, int w)
        : box(shape), sample(of_sample), origin{d, h, w}, size{tensor_size[0], tensor_size[1], tensor_size[2]} {
        int own = box.chunks == 1 ? 0 : t % 2 + t / 8 % (box.chunks / 2) * 2;
        first_place = box.chunks == 1 ? t : t / 2 % 4 + t / (4 * box.chunks) * 4;
        target = memory + own * box.pitch;
        chunk = first_chunk + own;
        part = part_with(operand, chunk);
    }

    // Calls work(place, voxel within a plane, whether that exists).
    template <typename function> __device__ void for_each_place(function work) const {
        unsigned of_remainder = (box.extent[2] + box.stride - 1) / box.stride;
#pragma unroll 1
        for (unsigned place = first_place; place < box.extent[1] * box.row; place += THREADS / box.chunks) {
            unsigned along = place % box.row, entry = along % of_remainder * box.stride + along / of_remainder;
            unsigned h = origin[1] + place / box.row * box.step[1], w = origin[2] + entry * box.step[2];
            work(place, h * size[2] + w, h < size[1] && w < size[2] && chunk < part.chunks);
        }
    }

    __device__ bool has_plane(int plane) const {
        return (unsigned)(origin[0] + plane * box.step[0]) < size[0];
    }

    __device__ int planes_below(int depth) const {
        return min(box.extent[0], (int)((unsigned)(max(depth - origin[0], 0) + box.step[0] - 1) / box.step[0]));
    }

    __device__ void start() const {
        unsigned plane_chunks = size[1] * size[2] * part.chunks;
        const uint4 *first =
            (const uint4 *)part.values + ((vg_index)sample * size[0] + origin[0]) * plane_chunks + chunk;
        for_each_place([&](int place, unsigned voxel, bool exists) {
            const uint4 *from = first + voxel * part.chunks;
            unsigned to = address_of(target + place);
#pragma unroll
            for (int plane = 0; plane < box.extent[0]; plane++) {
                start_copy(to + plane * box.extent[1] * box.row * VG_CHUNK_BYTES, from,
                           exists && has_plane(plane));
                from += (vg_index)box.step[0] * plane_chunks;
            }
        });
    }

    // Waits for all of the thread's copies, not only for this box.
    __device__ void finish() const {
        normalizer normalize(part, sample, chunk);
        finish_copies();
        if (IS_BF16 && !normalize.applies) return;
        int first = planes_below(0), end = planes_below(size[0]);
        for_each_place([&](int place, unsigned, bool exists) {
#pragma unroll 2
            for (int plane = first; plane < (exists ? end : 0); plane++) {
                uint4 &own = target[plane * box.extent[1] * box.row + place];
                chunk_values values = normalize.read(own);
                if (!IS_BF16)
                    FOR_UNROLLED (i, CHUNK) values.at[i] = to_tf32(values.at[i]);
                own = narrowed(values);
            }
        });
    }
};

// `plane` is the input plane that the first staged tap reads for position 0.
INLINE stager halo_stager(unsigned thread, const vg_mma_walk &walk, const vg_packed_operand &x, int first_chunk,
                          const tile_place &tile, int plane) {
    WITH_BLOCKING(b);
    int first[3];
    FOR_UNROLLED (i, 3)
        first[i] = tile.first[i] * b.axes[i].stride * b.halo.step[i] + (i ? walk.origin[i] : plane);
    return stager(thread, b.halo, staged, x, first_chunk, walk.size, tile.sample, first[0], first[1], first[2]);
}
