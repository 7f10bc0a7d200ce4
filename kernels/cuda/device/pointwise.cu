// Fills, dropout, copies, changes of layout, optimizer updates and clipping, all bound by memory.
#include "stream.cuh"

KERNEL(VG_BLOCK) fill(vg_fill_arguments p) {
    vg_index packs = !p.values || p.inner % PACK == 0 ? p.count / PACK : 0;
    FOR_EACH_PIECE (i, p.count, packs) {
        piece at = piece_at(i, packs);
        pack value = {};
        if (p.values) value = load(p.values, {at.first / p.inner % p.period, false});
        store(p.y, at, value);
    }
}

INLINE unsigned mix(unsigned h) {
    h = (h ^ h >> 16) * 0x85EBCA6BU;
    h = (h ^ h >> 13) * 0xC2B2AE35U;
    return h ^ h >> 16;
}

KERNEL(VG_BLOCK) dropout(vg_dropout_arguments p) {
    vg_index packs = p.span == 1 || p.span % PACK == 0 ? p.count / PACK : 0;
    FOR_EACH_PIECE (i, p.count, packs) {
        piece at = piece_at(i, packs);
        pack values = load(p.x, at);
        unsigned first = (unsigned)(at.first / p.span) + p.key[0];
        FOR_EACH_LANE (k, PACK)
            values.of[k] *=
                mix(mix(first + k * (p.span == 1)) ^ p.key[1]) >= p.threshold ? value_of(p.scale) : 0;
        store(p.y, at, values);
    }
}

template <typename element>
INLINE void copy_or_fill(const vg_copy_table &table, vg_index to, vg_index from, bool reads) {
    ((element *)table.to)[to] = reads ? ((const element *)table.from)[from] : (element)table.fill;
}

KERNEL(VG_BLOCK) rearrange(vg_rearrange_arguments p) {
    FOR_EACH (i, p.count) {
        vg_index rest = i, from = 0;
        bool reads = true;
#pragma unroll 1
        for (int level = 0; level < p.table.rank; level++) {
            const vg_copy_axis &axis = p.table.axes[level];
            vg_index outer = rest / axis.size, past = rest - outer * axis.size - axis.first;
            vg_index j = axis.every == 1 ? past : past / axis.every;
            reads = reads && j * axis.every == past && within(j, axis.count);
            from += j * axis.step;
            rest = outer;
        }
        if (p.table.element_bytes == 1) copy_or_fill<unsigned char>(p.table, i, from, reads);
        if (p.table.element_bytes == 4) copy_or_fill<unsigned>(p.table, i, from, reads);
        if (p.table.element_bytes == 8) copy_or_fill<unsigned long long>(p.table, i, from, reads);
    }
}

INLINE vg_index clamped(vg_index value, vg_index low, vg_index high) {
    return value < low ? low : smaller(value, high);
}

// The device's own conversion to an integer already drops the fraction and saturates.
KERNEL(VG_BLOCK) copy(vg_copy_arguments p) {
    FOR_EACH (from, p.count) {
        vg_index to = from + from / p.length * (p.pitch - p.length), whole;
        if (p.from_type == VG_DEVICE_16_BYTES) {
            ((uint4 *)p.to)[to] = ((const uint4 *)p.from)[from];
            continue;
        }
        if (p.from_type == VG_DEVICE_F32 && p.to_type == VG_DEVICE_F32) {
            ((float *)p.to)[to] = ((const float *)p.from)[from];
            continue;
        }
        double value;
        if (p.from_type <= VG_DEVICE_F64) {
            value =
                p.from_type == VG_DEVICE_F32 ? ((const float *)p.from)[from] : ((const double *)p.from)[from];
            whole = value == value ? __double2ll_rz(value) : 0;
        } else {
            whole = p.from_type == VG_DEVICE_U8    ? ((const unsigned char *)p.from)[from]
                    : p.from_type == VG_DEVICE_I32 ? ((const int *)p.from)[from]
                                                   : ((const vg_index *)p.from)[from];
            value = (double)whole;
        }
        if (p.to_type == VG_DEVICE_F32) ((float *)p.to)[to] = (float)value;
        if (p.to_type == VG_DEVICE_F64) ((double *)p.to)[to] = value;
        if (p.to_type == VG_DEVICE_U8) ((unsigned char *)p.to)[to] = (unsigned char)clamped(whole, 0, 255);
        if (p.to_type == VG_DEVICE_I32) ((int *)p.to)[to] = (int)clamped(whole, -0x80000000LL, 0x7FFFFFFF);
        if (p.to_type == VG_DEVICE_I64) ((vg_index *)p.to)[to] = whole;
    }
}

template <typename element> INLINE void transpose_tile(const vg_transpose_arguments &p, element *tile) {
    enum { TILE = VG_TRANSPOSE_TILE, PITCH = TILE + 1, LINES = VG_BLOCK / TILE };
    unsigned across = (unsigned)parts_of(p.columns, TILE), down = (unsigned)parts_of(p.rows, TILE);
    vg_index column = (vg_index)(blockIdx.x % across) * TILE,
             row = (vg_index)(blockIdx.x / across % down) * TILE;
    vg_index start = blockIdx.x / across / down * p.rows * p.columns;
    int lane = threadIdx.x % TILE;
#pragma unroll 1
    for (int line = threadIdx.x / TILE; line < TILE; line += LINES)
        if (row + line < p.rows && column + lane < p.columns)
            tile[line * PITCH + lane] =
                ((const element *)p.from)[start + (row + line) * p.columns + column + lane];
    __syncthreads();
#pragma unroll 1
    for (int line = threadIdx.x / TILE; line < TILE; line += LINES)
        if (column + line < p.columns && row + lane < p.rows)
            ((element *)p.to)[start + (column + line) * p.rows + row + lane] = tile[lane * PITCH + line];
}

// A block takes a square through shared memory, so that a warp both reads and writes neighbouring elements.
KERNEL(VG_BLOCK) transpose(vg_transpose_arguments p) {
    __shared__ unsigned long long tile[VG_TRANSPOSE_TILE * (VG_TRANSPOSE_TILE + 1)];
    if (p.element_bytes == 1) transpose_tile(p, (unsigned char *)tile);
    if (p.element_bytes == 4) transpose_tile(p, (unsigned *)tile);
    if (p.element_bytes == 8) transpose_tile(p, tile);
}

// The share of an optimizer's step that one block takes.
struct block_share {
    vg_updated_tensor tensor;
    real rate, decay, square_bias;
    vg_index first;
    int length;
};

INLINE unsigned end_block_of(const vg_update_arguments &p, int tensor) {
    if (p.uploaded) return p.uploaded[tensor].tensor.end_block;
    return p.tensors[tensor].end_block;
}

INLINE block_share share_of_block(const vg_update_arguments &p) {
    int low = 0;
    unsigned first_block = 0;
#pragma unroll 1
    for (int high = p.count - 1; low < high;) {
        int middle = low + (high - low) / 2;
        unsigned end = end_block_of(p, middle);
        if (blockIdx.x < end)
            high = middle;
        else
            low = middle + 1, first_block = end;
    }
    vg_update_entry entry;
    if (p.uploaded)
        entry = p.uploaded[low];
    else
        entry = {p.tensors[low], p.groups[p.tensors[low].group]};
    return {entry.tensor,
            value_of(entry.group.rate),
            value_of(entry.group.decay),
            value_of(entry.group.square_bias),
            (vg_index)(blockIdx.x - first_block) * VG_UPDATE_BLOCK_ELEMENTS,
            blockIdx.x + 1 < entry.tensor.end_block ? VG_UPDATE_BLOCK_ELEMENTS : entry.tensor.last_length};
}

template <typename function> INLINE void for_each_piece(const block_share &part, function update) {
    int packs = part.length / PACK;
#pragma unroll 1
    for (int i = threadIdx.x; i < pieces_of(part.length, packs); i += VG_BLOCK) {
        piece at = piece_at(i, packs);
        update(piece{part.first + at.first, at.is_whole});
    }
}

// The fused multiply-adds are spelled out, so that the rounding does not depend on the compiler's choice.
KERNEL(VG_BLOCK) sgd(vg_update_arguments p) {
    const block_share part = share_of_block(p);
    const vg_updated_tensor &t = part.tensor;
    real momentum = value_of(p.momentum);
    bool nesterov = p.nesterov;
    for_each_piece(part, [&](piece at) {
        pack gradient = load(t.gradient, at), parameter = load(t.parameter, at), velocity = {};
        if (t.mean) velocity = load(t.mean, at);
        FOR_EACH_LANE (k, PACK) {
            real direction = fma(part.decay, parameter.of[k], gradient.of[k]);
            real moved = velocity.of[k] = fma(momentum, velocity.of[k], direction);
            if (t.mean) direction = nesterov ? fma(momentum, moved, direction) : moved;
            parameter.of[k] -= part.rate * direction;
        }
        store(t.parameter, at, parameter);
        if (t.mean) store(t.mean, at, velocity);
    });
}

KERNEL(VG_BLOCK) adamw(vg_update_arguments p) {
    const block_share part = share_of_block(p);
    const vg_updated_tensor &t = part.tensor;
    bool coupled_decay = p.coupled_decay;
    real kept = coupled_decay ? 1 : part.decay, gradient_share = value_of(p.gradient_share),
         beta2 = value_of(p.beta2), square_share = value_of(p.square_share), eps = value_of(p.eps);
    for_each_piece(part, [&](piece at) {
        pack gradients = load(t.gradient, at), parameter = load(t.parameter, at), means = load(t.mean, at),
             squares = load(t.square, at);
        FOR_EACH_LANE (k, PACK) {
            real gradient = coupled_decay ? fma(part.decay, parameter.of[k], gradients.of[k]) : gradients.of[k];
            real mean = means.of[k] = fma(gradient_share, gradient - means.of[k], means.of[k]);
            real square = squares.of[k] = fma(beta2, squares.of[k], square_share * gradient * gradient);
            parameter.of[k] =
                kept * parameter.of[k] - part.rate * mean / (sqrt(square / part.square_bias) + eps);
        }
        store(t.parameter, at, parameter);
        store(t.mean, at, means);
        store(t.square, at, squares);
    });
}

// Squares leave the range of f32 long before gradients do, so they are taken in f64.
KERNEL(VG_BLOCK) sum_squares(vg_update_arguments p) {
    const block_share part = share_of_block(p);
    double sum = 0, unused = 0;
    for_each_piece(part, [&](piece at) {
        pack values = load(part.tensor.gradient, at);
        FOR_EACH_LANE (k, PACK)
            if (k == 0 || at.is_whole) sum += (double)values.of[k] * values.of[k];
    });
    sum_over_block(sum, unused);
    if (threadIdx.x == 0) p.block_sums[blockIdx.x] = sum;
}

// One block.
KERNEL(VG_BLOCK) add_to_total(vg_total_arguments p) {
    double sum = 0, unused = 0;
    FOR_EACH (i, p.count) sum += p.terms[i];
    sum_over_block(sum, unused);
    if (threadIdx.x == 0) *p.total += sum;
}

KERNEL(VG_BLOCK) scale(vg_update_arguments p) {
    const block_share part = share_of_block(p);
    for_each_piece(part, [&](piece at) {
        pack values = load(part.tensor.parameter, at);
        FOR_EACH_LANE (k, PACK) values.of[k] *= part.rate;
        store(part.tensor.parameter, at, values);
    });
}
