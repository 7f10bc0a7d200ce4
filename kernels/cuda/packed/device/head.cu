// A head and its losses. CONSTANTS: the size of an element, and the number of classes.
//
// A warp takes 32 neighbouring voxels at a time, and sees them in two ways. For the planar logits, the labels
// and the softmax, lane i has voxel i. For the packed x, `span` lanes share a voxel and each keeps to one
// chunk, so that its channels' weights and sums stay in registers; the 32 voxels then take `span` turns. With a
// span of 4:
//
//   turn 0: lanes 0-3 have the chunks of voxel 0, lanes 4-7 of voxel 1, ... lanes 28-31 of voxel 7
//   turn 1: lanes 0-3 have the chunks of voxel 8, and so on
//
// Either way a warp touches one run of memory. Shuffles carry a voxel's few numbers between the two views.
#include "sums.cuh"

constexpr int CLASSES = constants[1], WARPS = VG_BLOCK / 32;

// The loads of this many turns are in flight together.
constexpr int BATCH = 4;

// More weights and sums than this leave registers for only one block on a multiprocessor.
#define HEAD_KERNEL extern "C" __global__ __launch_bounds__(VG_BLOCK, CLASSES *CHUNK <= 24 ? 2 : 1) void

#define FOR_EACH_CLASS(c) FOR_UNROLLED (c, CLASSES)

// A thread's place. Its warp takes the 32 voxels from `first` on, and again every VG_BLOCK voxels until `end`.
struct place {
    int sample, slice, lane, span, rows, row, chunk;
    vg_index first, end;

    __device__ place(const vg_stream_grid &grid) {
        sample = blockIdx.x / grid.slices, slice = blockIdx.x % grid.slices;
        lane = threadIdx.x % 32, span = grid.span, rows = 32 / span;
        row = lane / span, chunk = lane % span;
        first = slice * grid.slice_length + threadIdx.x / 32 * 32;
        end = smaller((slice + 1) * grid.slice_length, grid.voxels);
    }
};

// The chunks that a lane has in the turns over one set of 32 voxels.
struct turns {
    vg_index index; // in turn 0
    int step, rows, left;

    __device__ turns(const place &at, const vg_stream_grid &grid, int chunks, vg_index first)
        : index((at.sample * grid.voxels + first + at.row) * chunks + at.chunk), step(at.rows * chunks),
          rows(at.rows), left(at.chunk < chunks ? (int)smaller(at.end - first, 32) - at.row : 0) {}

    __device__ bool has(int turn) const {
        return turn * rows < left;
    }

    __device__ uint4 &of(const void *values, int turn) const {
        return ((uint4 *)values)[index + turn * step];
    }
};

INLINE void load_weights(chunk_values (&weights)[CLASSES], const float *weight, const vg_packed_part &x,
                         int chunk) {
    FOR_EACH_CLASS (c)
        weights[c] = weight && chunk < x.chunks ? chunk_of_vector(weight + c * x.channels, x.channels, chunk)
                                                : chunk_values{};
}

// Gives -1 for a label that is no class.
INLINE int class_at(const void *labels, int bytes, vg_index position) {
    vg_index label = bytes == 1   ? ((const unsigned char *)labels)[position]
                     : bytes == 4 ? ((const int *)labels)[position]
                                  : ((const vg_index *)labels)[position];
    return within(label, CLASSES) ? (int)label : -1;
}

struct softmax {
    float p[CLASSES], largest, sum;

    __device__ softmax(const float (&logits)[CLASSES]) : largest(logits[0]), sum(0) {
        FOR_EACH_CLASS (c) largest = fmaxf(largest, logits[c]);
        FOR_EACH_CLASS (c) sum += p[c] = expf(logits[c] - largest);
        float share = 1 / sum;
        FOR_EACH_CLASS (c) p[c] *= share;
    }
};

// ---- Forward ----

// The logits of the lane's own voxel, without the bias.
INLINE void multiply(float (&logits)[CLASSES], const place &at, const turns &t, const void *x,
                     const normalizer &normalize, const chunk_values (&weights)[CLASSES]) {
#pragma unroll 1
    for (int first = 0; first < at.span; first += BATCH) {
        uint4 loaded[BATCH];
        FOR_UNROLLED (b, BATCH) loaded[b] = t.has(first + b) ? t.of(x, first + b) : uint4{0, 0, 0, 0};
        float sums[BATCH][CLASSES] = {};
        FOR_UNROLLED (b, BATCH) {
            chunk_values values = normalize.read(loaded[b]);
            FOR_EACH_CLASS (c)
                FOR_UNROLLED (i, CHUNK) sums[b][c] = fmaf(values.at[i], weights[c].at[i], sums[b][c]);
        }
#pragma unroll 1
        for (int distance = at.span / 2; distance > 0; distance /= 2)
            FOR_UNROLLED (b, BATCH)
                FOR_EACH_CLASS (c) sums[b][c] += __shfl_xor_sync(~0U, sums[b][c], distance);
        FOR_UNROLLED (b, BATCH)
            FOR_EACH_CLASS (c) logits[c] = at.chunk == first + b ? sums[b][c] : logits[c];
    }
    // The lane with chunk k has kept the voxel of turn k.
    int holder = (at.lane & (at.rows - 1)) * at.span + (at.lane * at.span) / 32;
    FOR_EACH_CLASS (c) logits[c] = __shfl_sync(~0U, logits[c], holder);
}

// The score of class c over the samples from `first` on, whose terms it writes.
INLINE double dice_score(const vg_head_loss &loss, const vg_class_sums *totals, int first, int c) {
    double numerator = loss.smooth, denominator = loss.smooth;
#pragma unroll 1
    for (int sample = first; sample < first + loss.together; sample++) {
        vg_class_sums sums = totals[sample * CLASSES + c];
        numerator += 2.0 * sums.overlap, denominator += (double)sums.probability + sums.count;
    }
#pragma unroll 1
    for (int sample = first; sample < first + loss.together; sample++) {
        loss.terms[2 * sample * CLASSES + c] = numerator / loss.together;
        loss.terms[(2 * sample + 1) * CLASSES + c] = denominator / loss.together;
    }
    return numerator / denominator;
}

// By one block, from the totals that follow the slices.
INLINE void finish_loss(const vg_head_arguments &p) {
    const vg_head_loss &loss = p.loss;
    int rows = p.grid.samples * CLASSES;
    const vg_class_sums *totals = (const vg_class_sums *)p.sums.of_slices + (vg_index)p.grid.slices * rows;
    double total = 0, total_weight = 0;
#pragma unroll 1
    for (int row = threadIdx.x; row < rows / loss.together; row += VG_BLOCK) {
        vg_class_sums sums = totals[row];
        int c = row % CLASSES;
        if (loss.is_dice) {
            double score = dice_score(loss, totals, row / CLASSES * loss.together, c);
            if (c >= loss.first_class) total += score, total_weight += 1;
        } else if (c != loss.ignored && sums.count > 0) {
            double weight = loss.class_weight ? loss.class_weight[c] : 1;
            total += weight * sums.information, total_weight += weight * sums.count;
        }
    }
    sum_over_block(total, total_weight);
    if (threadIdx.x != 0) return;
    if (!loss.takes_mean) total_weight = 1;
    double mean = total / total_weight;
    *loss.value = loss.is_dice ? 1 - mean : mean;
    if (!loss.is_dice) *loss.terms = total_weight;
}

INLINE void store_class_sums(const vg_head_arguments &p, const place &at,
                             const vg_class_sums (&sums)[CLASSES]) {
    __shared__ vg_class_sums of_warps[WARPS][CLASSES];
    FOR_EACH_CLASS (c) {
        vg_class_sums total = {sum_over_warp(sums[c].probability), sum_over_warp(sums[c].count),
                               sum_over_warp(sums[c].overlap), sum_over_warp(sums[c].information)};
        if (at.lane == 0) of_warps[threadIdx.x / 32][c] = total;
    }
    __syncthreads();
    if (threadIdx.x >= 4 * CLASSES) return;
    float total = 0;
    FOR_UNROLLED (warp, WARPS) total += ((const float *)of_warps[warp])[threadIdx.x];
    p.sums.of_slices[((vg_index)at.slice * p.grid.samples + at.sample) * 4 * CLASSES + threadIdx.x] = total;
}

// One kernel serves with and without x or a loss, so the logits and the sums have the same bits in all cases.
HEAD_KERNEL head_forward(vg_head_arguments p) {
    const place at(p.grid);
    const normalizer normalize(p.x, at.sample, at.chunk);
    chunk_values weights[CLASSES];
    load_weights(weights, p.weight, p.x, at.chunk);
    vg_class_sums sums[CLASSES] = {};
#pragma unroll 1
    for (vg_index first = at.first; first < at.end; first += VG_BLOCK) {
        vg_index voxel = first + at.lane;
        bool is_inside = voxel < at.end;
        float *planar = p.logits + (vg_index)at.sample * CLASSES * p.grid.voxels + voxel, logits[CLASSES] = {};
        int label = is_inside && p.loss.labels
                        ? class_at(p.loss.labels, p.loss.label_bytes, at.sample * p.grid.voxels + voxel)
                        : -1;
        if (p.x.values)
            multiply(logits, at, turns(at, p.grid, p.x.chunks, first), p.x.values, normalize, weights);
        if (!is_inside) continue;
        if (p.x.values)
            FOR_EACH_CLASS (c) planar[c * p.grid.voxels] = logits[c] += p.bias ? __ldg(p.bias + c) : 0;
        else
            FOR_EACH_CLASS (c) logits[c] = planar[c * p.grid.voxels];
        if (label < 0) continue; // there is no loss, or it ignores this voxel
        const softmax s(logits);
        float log_sum = logf(s.sum);
        FOR_EACH_CLASS (c) {
            sums[c].probability += s.p[c];
            if (c != label) continue;
            sums[c].count += 1, sums[c].overlap += s.p[c];
            sums[c].information += s.largest - logits[c] + log_sum;
        }
    }
    if (!p.loss.labels) return;
    store_class_sums(p, at, sums);
    if (!is_last_block(p.sums.ticket)) return;
    sum_over_slices((float4 *)p.sums.of_slices, p.grid.slices, p.grid.samples * CLASSES);
    finish_loss(p);
}

KERNEL(VG_BLOCK) loss_from_sums(vg_head_arguments p) {
    finish_loss(p);
}

// ---- Backward ----

// What the gradient of the losses needs of one sample. Cross-entropy's is `pull` times that of -log p. Dice's
// gradient by a probability is `at_label` where the voxel has that class, and `elsewhere` otherwise.
struct loss_factors {
    float pull[CLASSES], at_label[CLASSES], elsewhere[CLASSES];
};

INLINE void set_factors(loss_factors &factors, const vg_head_grad_arguments &p, int sample, int c) {
    if (p.entropy_scale)
        factors.pull[c] = *p.entropy_scale / *p.total_weight * (p.class_weight ? p.class_weight[c] : 1);
    if (!p.dice_scale) return;
    const float *terms = p.dice_terms + 2 * sample * CLASSES + c;
    float scale = -*p.dice_scale / (float)(p.grid.samples * (CLASSES - (int)p.first_class)) / terms[CLASSES];
    float score = terms[0] / terms[CLASSES];
    factors.at_label[c] = c < p.first_class ? 0 : scale * (2 - score);
    factors.elsewhere[c] = c < p.first_class ? 0 : scale * -score;
}

// Replaces logits by their gradient. p - 1 at the label would cancel where p is near 1; minus the sum of the
// others does not.
INLINE void differentiate(float (&values)[CLASSES], int label, const loss_factors &factors,
                          const vg_head_grad_arguments &p) {
    const softmax s(values);
    FOR_EACH_CLASS (c) values[c] = 0;
    if (p.entropy_scale && label >= 0 && label != p.ignored) {
        float others = 0, pull = factors.pull[label];
        FOR_EACH_CLASS (c) others += c == label ? 0 : s.p[c];
        FOR_EACH_CLASS (c) values[c] = pull * (c == label ? -others : s.p[c]);
    }
    if (!p.dice_scale || label < 0) return;
    float slopes[CLASSES], expected = 0;
    FOR_EACH_CLASS (c) slopes[c] = c == label ? factors.at_label[c] : factors.elsewhere[c];
    FOR_EACH_CLASS (c) expected += s.p[c] * slopes[c];
    FOR_EACH_CLASS (c) values[c] += s.p[c] * (slopes[c] - expected);
}

// The gradient of the logits of the lane's own voxel, or zeros beyond the end.
INLINE void load_gradient(float (&dy)[CLASSES], const vg_head_grad_arguments &p, const place &at,
                          vg_index voxel, const loss_factors &factors) {
    if (voxel >= at.end) return;
    FOR_EACH_CLASS (c) dy[c] = p.planar[((vg_index)at.sample * CLASSES + c) * p.grid.voxels + voxel];
    if (p.labels)
        differentiate(dy, class_at(p.labels, p.label_bytes, at.sample * p.grid.voxels + voxel), factors, p);
}

// Adds over the lanes with the same chunk, then over the warps, and in the last block over the blocks.
INLINE void finish_sums(const vg_head_grad_arguments &p, const place &at, chunk_values (&of_weight)[CLASSES],
                        const float (&of_bias)[CLASSES]) {
    constexpr int MOST_PITCH = 128 + 4; // see MOST_CHANNELS in head.c
    __shared__ float of_warps[WARPS][CLASSES * MOST_PITCH];
    int padded = p.x.chunks * CHUNK, pitch = padded + 4, count = CLASSES * pitch;
#pragma unroll 1
    for (int distance = at.span; distance < 32; distance *= 2)
        FOR_EACH_CLASS (c)
            FOR_UNROLLED (i, CHUNK) of_weight[c].at[i] += __shfl_xor_sync(~0U, of_weight[c].at[i], distance);
    FOR_EACH_CLASS (c) {
        float *row = of_warps[threadIdx.x / 32] + c * pitch, bias = sum_over_warp(of_bias[c]);
        if (at.lane < p.x.chunks)
            FOR_UNROLLED (i, CHUNK) row[at.lane * CHUNK + i] = of_weight[c].at[i];
        if (at.lane < 4) row[padded + at.lane] = bias;
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += VG_BLOCK) {
        float total = 0;
        FOR_UNROLLED (warp, WARPS) total += of_warps[warp][i];
        p.sums.of_slices[(vg_index)blockIdx.x * count + i] = total;
    }
    if (!is_last_block(p.sums.ticket)) return;
    sum_over_slices((float4 *)p.sums.of_slices, gridDim.x, count / 4);
    const float *totals = p.sums.of_slices + (vg_index)gridDim.x * count;
    if (threadIdx.x < p.x.channels)
        FOR_EACH_CLASS (c) p.weight_grad[c * p.x.channels + threadIdx.x] = totals[c * pitch + threadIdx.x];
    if (p.bias_grad && threadIdx.x < CLASSES) p.bias_grad[threadIdx.x] = totals[threadIdx.x * pitch + padded];
}

HEAD_KERNEL head_backward(vg_head_grad_arguments p) {
    __shared__ loss_factors factors;
    const place at(p.grid);
    if (threadIdx.x < CLASSES) set_factors(factors, p, at.sample, threadIdx.x);
    __syncthreads();
    const normalizer normalize(p.x, at.sample, at.chunk);
    chunk_values weights[CLASSES], of_weight[CLASSES] = {};
    load_weights(weights, p.weight, p.x, at.chunk);
    float of_bias[CLASSES] = {};
#pragma unroll 1
    for (vg_index first_voxel = at.first; first_voxel < at.end; first_voxel += VG_BLOCK) {
        const turns t(at, p.grid, p.x.chunks, first_voxel);
        float own[CLASSES] = {};
#pragma unroll 1
        for (int first = 0; first < at.span; first += BATCH) {
            uint4 loaded[BATCH];
            FOR_UNROLLED (b, BATCH)
                if (p.x.values && t.has(first + b)) loaded[b] = t.of(p.x.values, first + b);
            // Only now, so that x is on its way during the softmax.
            if (first == 0) load_gradient(own, p, at, first_voxel + at.lane, factors);
            FOR_UNROLLED (b, BATCH) {
                float dy[CLASSES];
                FOR_EACH_CLASS (c) dy[c] = __shfl_sync(~0U, own[c], (first + b) * at.rows + at.row);
                if (!t.has(first + b)) continue;
                if (p.x.values) {
                    chunk_values x = normalize.read(loaded[b]);
                    FOR_EACH_CLASS (c)
                        FOR_UNROLLED (i, CHUNK) of_weight[c].at[i] = fmaf(dy[c], x.at[i], of_weight[c].at[i]);
                }
                if (!p.dx) continue;
                chunk_values dx = {};
                FOR_EACH_CLASS (c)
                    FOR_UNROLLED (i, CHUNK) dx.at[i] = fmaf(dy[c], weights[c].at[i], dx.at[i]);
                clear_padding(dx, p.x.channels, at.chunk);
                t.of(p.dx, first + b) = narrowed(dx);
            }
        }
        FOR_EACH_CLASS (c) of_bias[c] += own[c];
    }
    if (p.weight_grad) finish_sums(p, at, of_weight, of_bias);
}
