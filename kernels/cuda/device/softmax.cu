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

    __device__ real log_probability(real logit) const {
        return logit - largest - log(sum);
    }
};

#define FOR_EACH_POSITION(position) FOR_EACH (position, p.rows.samples * p.rows.length)
#define FOR_EACH_CLASS(c) _Pragma("unroll 1") for (vg_index c = 0; c < p.rows.channels; c++)

KERNEL(VG_BLOCK) softmax(vg_class_arguments p) {
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        distribution d(f, p.x);
        FOR_EACH_CLASS (c)
            f.of(p.result, c) = p.logarithm ? d.log_probability(f.of(p.x, c)) : d.probability(f.of(p.x, c));
    }
}

// `x` is the output's gradient, and may be the result.
KERNEL(VG_BLOCK) softmax_grad(vg_class_arguments p) {
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        real expected = 0;
        FOR_EACH_CLASS (c) expected += (p.logarithm ? 1 : f.of(p.y, c)) * f.of(p.x, c);
        FOR_EACH_CLASS (c) {
            real y = f.of(p.y, c), dy = f.of(p.x, c);
            f.of(p.result, c) = p.logarithm ? dy - exp(y) * expected : y * (dy - expected);
        }
    }
}

// The least of some integers is the same in any order, so this atomic leaves results reproducible.
KERNEL(VG_BLOCK) find_bad_label(vg_label_arguments p) {
    if (p.flag->is_set) return;
    FOR_EACH (position, p.count) {
        vg_index label = label_at(p.labels, position);
        if (label != p.ignored && (label < p.lowest || label >= p.classes))
            atomicMin(&p.flag->position, (unsigned long long)position);
    }
}

KERNEL(VG_BLOCK) flag_bad_label(vg_label_arguments p) {
    if (threadIdx.x != 0 || p.flag->is_set || p.flag->position == ~0ULL) return;
    p.flag->is_set = 1;
    p.flag->label = label_at(p.labels, (vg_index)p.flag->position);
    p.flag->use = p.use;
}

INLINE real class_weight(const vg_class_arguments &p, vg_index c) {
    return p.weight ? ((const real *)p.weight)[c] : 1;
}

INLINE bool is_skipped(const vg_class_arguments &p, vg_index label) {
    return label == p.ignored || !within(label, p.rows.channels);
}

// Leaves each block's sum of the losses, and of the weights.
KERNEL(VG_BLOCK) cross_entropy_sums(vg_class_arguments p) {
    long_sum total, total_weight;
    real spread = value_of(p.spread), gamma = value_of(p.gamma);
    FOR_EACH_POSITION (position) {
        vg_index label = label_at(p.labels, position);
        if (is_skipped(p, label)) {
            if (p.per_position) ((real *)p.result)[position] = 0;
            continue;
        }
        fibre f(p.rows, position);
        distribution d(f, p.x);
        real log_p = d.log_probability(f.of(p.x, label)),
             term = value_of(p.unsmoothed) * class_weight(p, label) * log_p;
        if (gamma > 0) term *= pow(fabs(expm1(log_p)), gamma);
        if (spread > 0)
            FOR_EACH_CLASS (c) term += spread * class_weight(p, c) * d.log_probability(f.of(p.x, c));
        if (p.per_position) ((real *)p.result)[position] = -term;
        total.add(-term);
        total_weight.add(class_weight(p, label));
    }
    store_part_sums(p.rows, total.sum, total_weight.sum);
}

// One block. The total weight goes to `terms`.
KERNEL(VG_BLOCK) cross_entropy_loss(vg_class_arguments p) {
    double sum = 0, total_weight = 0;
    FOR_EACH (part, p.rows.parts) {
        sum += p.rows.sums[2 * part];
        total_weight += p.rows.sums[2 * part + 1];
    }
    sum_over_block(sum, total_weight);
    if (threadIdx.x != 0) return;
    if (!p.takes_mean) total_weight = 1;
    if (!p.per_position) *(real *)p.result = (real)(sum / total_weight);
    *(real *)p.terms = (real)total_weight;
}

// The derivative of q^gamma L by L = -log p, where q = 1 - p.
INLINE real focal_slope(real p, real q, real gamma) {
    return pow(q, gamma) * (p > 0 && q > 0 ? 1 - gamma * p * (q < (real)0.5 ? log1p(-q) : log(p)) / q : 1);
}

// p - 1 at the label would cancel where p is near 1; minus the sum of the others does not.
KERNEL(VG_BLOCK) cross_entropy_grad(vg_class_arguments p) {
    real scale = p.per_position ? 1 : *(const real *)p.scale / *(const real *)p.terms, mass = 0;
    real spread = scale * value_of(p.spread), gamma = value_of(p.gamma);
    if (value_of(p.spread) > 0)
        FOR_EACH_CLASS (c) mass += class_weight(p, c);
    FOR_EACH_POSITION (position) {
        fibre f(p.rows, position);
        vg_index label = label_at(p.labels, position);
        if (is_skipped(p, label)) {
            FOR_EACH_CLASS (c) f.of(p.result, c) = 0;
            continue;
        }
        distribution d(f, p.x);
        real others = 0, pull = scale * value_of(p.unsmoothed) * class_weight(p, label);
        FOR_EACH_CLASS (c) others += c == label ? 0 : d.probability(f.of(p.x, c));
        if (gamma > 0) pull *= focal_slope(d.probability(f.of(p.x, label)), others, gamma);
        real dloss = p.per_position ? ((const real *)p.scale)[position] : 1;
        FOR_EACH_CLASS (c) {
            real probability = d.probability(f.of(p.x, c)),
                 gradient = pull * (c == label ? -others : probability);
            if (value_of(p.spread) > 0) gradient += spread * (mass * probability - class_weight(p, c));
            f.of(p.result, c) = dloss * gradient;
        }
    }
}

// From the probabilities in `y`, each part's share of its class's numerator and denominator.
KERNEL(VG_BLOCK) dice_sums(vg_class_arguments p) {
    row_part part = part_of_block(p.rows);
    const real *probabilities = (const real *)p.y + part.row * p.rows.length;
    vg_index first_label = part.row / p.rows.channels * p.rows.length, c = part.row % p.rows.channels;
    long_sum numerator, denominator;
#pragma unroll 2
    for (vg_index i = part.first + threadIdx.x; i < part.end; i += VG_BLOCK) {
        vg_index label = label_at(p.labels, first_label + i);
        real probability = probabilities[i];
        if (label == p.ignored) continue;
        numerator.add(label == c ? 2 * probability : 0);
        denominator.add(probability + (label == c));
    }
    store_part_sums(p.rows, numerator.sum, denominator.sum);
}

INLINE real &dice_term(const vg_class_arguments &p, vg_index sample, vg_index c, int which) {
    return ((real *)p.terms)[(2 * sample + which) * p.rows.channels + c];
}

// One block.
KERNEL(VG_BLOCK) dice_loss(vg_class_arguments p) {
    double total = 0, unused = 0;
    vg_index classes = p.rows.channels, groups = p.rows.samples / p.together;
    FOR_EACH (score, groups * classes) {
        vg_index first = score / classes * p.together, c = score % classes;
        double numerator = p.smooth, denominator = p.smooth;
#pragma unroll 1
        for (vg_index sample = first; sample < first + p.together; sample++) {
            numerator += row_total(p.rows, sample * classes + c, 0);
            denominator += row_total(p.rows, sample * classes + c, 1);
        }
#pragma unroll 1
        for (vg_index sample = first; sample < first + p.together; sample++) {
            dice_term(p, sample, c, 0) = (real)(numerator / p.together);
            dice_term(p, sample, c, 1) = (real)(denominator / p.together);
        }
        if (c >= p.first_class) total += numerator / denominator;
    }
    sum_over_block(total, unused);
    if (threadIdx.x == 0) *(real *)p.result = (real)(1 - total / (groups * (classes - p.first_class)));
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
        vg_index label = label_at(p.labels, position);
        real expected = 0;
        FOR_EACH_CLASS (c) expected += d.probability(f.of(p.x, c)) * dice_slope(p, f.sample, c, label);
        FOR_EACH_CLASS (c)
            f.of(p.result, c) = label == p.ignored ? 0
                                                   : scale * d.probability(f.of(p.x, c)) *
                                                         (dice_slope(p, f.sample, c, label) - expected);
    }
}
