// Sampling a volume at the positions of a grid. A thread takes one position and walks its channels.
#include "fixed_sums.cuh"

// A product that is never fused with a sum, so that a position near a tie picks the voxel that the cpu picks.
INLINE real rounded_product(real a, real b) {
    return sizeof(real) == sizeof(double) ? (real)__dmul_rn(a, b) : (real)__fmul_rn(a, b);
}

// A position on one axis: its lower neighbour, or -2 if neither is inside; the weight of the upper one; and the
// derivative of that by the grid's value.
struct coordinate {
    int lower;
    real fraction, slope;

    __device__ coordinate(const vg_grid_arguments &p, vg_index position, int axis) {
        real last = (real)(p.size[axis] - 1), margin = p.align_corners ? 0 : 1, span = last + margin;
        real at = (rounded_product(((const real *)p.grid)[3 * position + axis] + 1, span) - margin) / 2;
        slope = span / 2;
        if (p.reflects && span > 0) {
            real from_edge = at + margin / 2;
            from_edge -= rounded_product(2 * span, rint(from_edge / (2 * span)));
            if (from_edge < 0) slope = -slope;
            at = fabs(from_edge) - margin / 2;
        }
        if (p.clamps && (at <= 0 || at >= last)) at = at <= 0 ? 0 : last, slope = 0;
        if (p.nearest) at = rint(at);
        real whole = floor(at);
        bool is_near = whole >= -1 && whole <= last;
        lower = is_near ? (int)whole : -2;
        fraction = is_near ? at - whole : 0;
    }

    __device__ real weight(bool is_upper) const {
        return is_upper ? fraction : 1 - fraction;
    }
};

// Bit 0 of a corner's number says whether it is the upper neighbour on x, bit 1 on y, and bit 2 on z.
struct cell {
    coordinate x, y, z;
    vg_index in_volume, in_samples; // of the sample's first channel: its start, and this position

    __device__ cell(const vg_grid_arguments &p, vg_index position)
        : x(p, position, 0), y(p, position, 1), z(p, position, 2) {
        vg_index sample = position / p.positions;
        in_volume = sample * p.channels * p.voxels;
        in_samples = position + sample * (p.channels - 1) * p.positions;
    }

    // -1 if there is none to read.
    __device__ int voxel(const vg_grid_arguments &p, int corner) const {
        unsigned w = x.lower + (corner & 1), h = y.lower + (corner >> 1 & 1), d = z.lower + (corner >> 2);
        bool reads = w < p.size[0] && h < p.size[1] && d < p.size[2] && (corner == 0 || !p.nearest);
        return reads ? (d * p.size[1] + h) * p.size[0] + w : -1;
    }

    __device__ real weight(int corner) const {
        return x.weight(corner & 1) * y.weight(corner & 2) * z.weight(corner & 4);
    }
};

KERNEL(VG_BLOCK) grid_sample(vg_grid_arguments p) {
    FOR_EACH (position, p.samples * p.positions) {
        const cell at(p, position);
#pragma unroll 1
        for (vg_index c = 0; c < p.channels; c++) {
            const real *channel = (const real *)p.x + at.in_volume + c * p.voxels;
            real sum = 0;
#pragma unroll
            for (int corner = 0; corner < 8; corner++) {
                int voxel = at.voxel(p, corner);
                if (voxel >= 0) sum += at.weight(corner) * channel[voxel];
            }
            ((real *)p.y)[at.in_samples + c * p.positions] = sum;
        }
    }
}

KERNEL(VG_BLOCK) grid_sample_grad(vg_grid_arguments p) {
    FOR_EACH (position, p.samples * p.positions) {
        const cell at(p, position);
        real by_x = 0, by_y = 0, by_z = 0;
#pragma unroll 1
        for (int corner = 0; corner < 8; corner++) {
            int voxel = at.voxel(p, corner);
            if (voxel < 0) continue;
            real weight = at.weight(corner), by_weight = 0;
#pragma unroll 1
            for (vg_index c = 0; c < p.channels; c++) {
                real dy = ((const real *)p.y)[at.in_samples + c * p.positions];
                vg_index place = at.in_volume + c * p.voxels + voxel;
                if (p.dx.words) add_term(p.dx, place, weight * dy);
                if (p.dgrid && !p.nearest) by_weight += dy * ((const real *)p.x)[place];
            }
            real x = at.x.weight(corner & 1), y = at.y.weight(corner & 2), z = at.z.weight(corner & 4);
            by_x += (corner & 1 ? by_weight : -by_weight) * y * z;
            by_y += (corner & 2 ? by_weight : -by_weight) * x * z;
            by_z += (corner & 4 ? by_weight : -by_weight) * x * y;
        }
        if (!p.dgrid) continue;
        real *triple = (real *)p.dgrid + 3 * position;
        triple[0] = by_x * at.x.slope, triple[1] = by_y * at.y.slope, triple[2] = by_z * at.z.slope;
    }
}
