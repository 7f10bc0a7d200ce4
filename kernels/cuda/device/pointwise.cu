// Fills, dropout, copies, changes of layout and optimizer updates, all bound by memory.
#include "common.cuh"

KERNEL(VG_BLOCK) fill(vg_fill_arguments p) {
    FOR_EACH (i, p.count) ((real *)p.y)[i] = p.values ? ((const real *)p.values)[i / p.inner % p.period] : 0;
}

INLINE unsigned mix(unsigned h) {
    h = (h ^ h >> 16) * 0x85EBCA6BU;
    h = (h ^ h >> 13) * 0xC2B2AE35U;
    return h ^ h >> 16;
}

KERNEL(VG_BLOCK) dropout(vg_dropout_arguments p) {
    FOR_EACH (i, p.count) {
        bool kept = mix(mix((unsigned)(i / p.span) + p.key[0]) ^ p.key[1]) >= p.threshold;
        ((real *)p.y)[i] = ((const real *)p.x)[i] * (kept ? value_of(p.scale) : 0);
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

KERNEL(VG_BLOCK) sgd(vg_update_arguments p) {
    real *parameter = (real *)p.parameter, *velocity = (real *)p.mean, momentum = value_of(p.momentum);
    FOR_EACH (i, p.count) {
        real direction = ((const real *)p.gradient)[i] + value_of(p.weight_decay) * parameter[i];
        if (velocity) {
            real moved = velocity[i] = momentum * velocity[i] + direction;
            direction = p.nesterov ? direction + momentum * moved : moved;
        }
        parameter[i] -= value_of(p.learning_rate) * direction;
    }
}

KERNEL(VG_BLOCK) adamw(vg_update_arguments p) {
    real *parameter = (real *)p.parameter, *means = (real *)p.mean, *squares = (real *)p.square;
    FOR_EACH (i, p.count) {
        real gradient = ((const real *)p.gradient)[i];
        if (p.coupled_decay) gradient += value_of(p.weight_decay) * parameter[i];
        real mean = means[i] += value_of(p.gradient_share) * (gradient - means[i]);
        real square = squares[i] =
            value_of(p.beta2) * squares[i] + value_of(p.square_share) * gradient * gradient;
        parameter[i] =
            value_of(p.kept) * parameter[i] -
            value_of(p.corrected_rate) * mean / (sqrt(square / value_of(p.square_bias)) + value_of(p.eps));
    }
}
