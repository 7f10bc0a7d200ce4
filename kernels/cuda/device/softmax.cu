// Softmax and the losses on it. A thread takes one position and walks its classes, so that neighbouring threads
// read neighbouring elements.
#include "common.cuh"

// The classes of one position: class c is element first + c * step.
struct fibre {
    vg_index sample, first, step, classes;

    __device__ fibre(const vg_rows &rows, vg_index position)
        : sample(position / rows.length), first(position + sample * (rows.channels - 1) * rows.length),
          step(rows.length), classes(rows.channels) {}

    __device__ real &of(const void *tensor, vg_index c) const {
        return ((real *)tensor)[first + c * step];
    }
};

struct distribution {
    real largest, sum; // of the logits, and of exp(logit - largest)

    __device__ distribution(const fibre &f, const void *logits) : largest(f.of(logits, 0)), sum(0) {
#pragma unroll 1
        for (vg_index c = 1; c < f.classes; c++) largest = fmax(largest, f.of(logits, c));
#pragma unroll 1
        for (vg_index c = 0; c < f.classes; c++) sum += exp(f.of(logits, c) - largest);
    }

    __device__ real probability(real logit) const {
        return exp(logit - largest) / sum;
    }
};

#define FOR_EACH_POSITION(position) FOR_EACH (position, p.rows.samples * p.rows.length)
#define FOR_EACH_CLASS(c) _Pragma("unroll 1") for (vg_index c = 0; c < p.rows.channels; c++)

KERNEL(VG_BLOCK) softmax(vg_class_arguments p) {
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        distribution d(f, p.x);
        FOR_EACH_CLASS (c) f.of(p.result, c) = d.probability(f.of(p.x, c));
    }
}

// `x` is the output's gradient, and may be the result.
KERNEL(VG_BLOCK) softmax_grad(vg_class_arguments p) {
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        real expected = 0;
        FOR_EACH_CLASS (c) expected += f.of(p.y, c) * f.of(p.x, c);
        FOR_EACH_CLASS (c) f.of(p.result, c) = f.of(p.y, c) * (f.of(p.x, c) - expected);
    }
}

// Leaves one sum per block.
KERNEL(VG_BLOCK) cross_entropy_sums(vg_class_arguments p) {
    double sum = 0;
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        distribution d(f, p.x);
        sum += log(d.sum) + (d.largest - f.of(p.x, p.labels[position]));
    }
    store_part_sums(p.rows, sum, 0);
}

// p - 1 at the label would cancel where p is near 1; minus the sum of the others does not.
KERNEL(VG_BLOCK) cross_entropy_grad(vg_class_arguments p) {
    real scale = *(const real *)p.scale / (real)(p.rows.samples * p.rows.length);
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        distribution d(f, p.x);
        vg_index label = p.labels[position];
        real others = 0;
        FOR_EACH_CLASS (c) {
            if (c == label) continue;
            real probability = d.probability(f.of(p.x, c));
            f.of(p.result, c) = scale * probability;
            others += probability;
        }
        f.of(p.result, label) = -scale * others;
    }
}

// From the probabilities in `y`, each part's share of its class's numerator and denominator.
KERNEL(VG_BLOCK) dice_sums(vg_class_arguments p) {
    row_part part = part_of_block(p.rows);
    const real *probabilities = (const real *)p.y + part.row * p.rows.length;
    const vg_index *labels = p.labels + part.row / p.rows.channels * p.rows.length,
                   c = part.row % p.rows.channels;
    double numerator = 0, denominator = 0;
    for (vg_index i = part.first + threadIdx.x; i < part.end; i += VG_BLOCK) {
        numerator += labels[i] == c ? 2 * probabilities[i] : 0;
        denominator += (double)probabilities[i] + (labels[i] == c);
    }
    store_part_sums(p.rows, numerator, denominator);
}

INLINE real &dice_term(const vg_class_arguments &p, vg_index sample, vg_index c, int which) {
    return ((real *)p.terms)[(2 * sample + which) * p.rows.channels + c];
}

// One block.
KERNEL(VG_BLOCK) dice_loss(vg_class_arguments p) {
    double total = 0, unused = 0;
    FOR_EACH (row, p.rows.samples * p.rows.channels) {
        double numerator = row_total(p.rows, row, 0) + p.smooth,
               denominator = row_total(p.rows, row, 1) + p.smooth;
        dice_term(p, row / p.rows.channels, row % p.rows.channels, 0) = (real)numerator;
        dice_term(p, row / p.rows.channels, row % p.rows.channels, 1) = (real)denominator;
        if (row % p.rows.channels >= p.first_class) total += numerator / denominator;
    }
    sum_over_block(total, unused);
    if (threadIdx.x == 0)
        *(real *)p.result = (real)(1 - total / (p.rows.samples * (p.rows.channels - p.first_class)));
}

// The derivative of a class's score by its probability at one position.
INLINE real dice_slope(const vg_class_arguments &p, vg_index sample, vg_index c, vg_index label) {
    real denominator = dice_term(p, sample, c, 1);
    return c < p.first_class ? 0 : (2 * (c == label) - dice_term(p, sample, c, 0) / denominator) / denominator;
}

KERNEL(VG_BLOCK) dice_grad(vg_class_arguments p) {
    real scale = -*(const real *)p.scale / (real)(p.rows.samples * (p.rows.channels - p.first_class));
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        distribution d(f, p.x);
        vg_index label = p.labels[position];
        real expected = 0;
        FOR_EACH_CLASS (c) expected += d.probability(f.of(p.x, c)) * dice_slope(p, f.sample, c, label);
        FOR_EACH_CLASS (c)
            f.of(p.result, c) =
                scale * d.probability(f.of(p.x, c)) * (dice_slope(p, f.sample, c, label) - expected);
    }
}
