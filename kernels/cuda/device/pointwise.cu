// Maps, fills, copies and optimizer updates: one thread per element, bound by memory.
#include "common.cuh"

// `y` may be `a`.
KERNEL(VG_BLOCK) map(vg_map_arguments p) {
    real constant = (real)p.constant;
    FOR_EACH (i, p.count) {
        real a = ((const real *)p.a)[i], b = p.b ? ((const real *)p.b)[i] : a;
        ((real *)p.y)[i] = p.function == VG_DEVICE_ADD             ? a + b
                           : p.function == VG_DEVICE_MUL           ? a * b
                           : p.function == VG_DEVICE_LEAK && b > 0 ? a
                                                                   : a * constant;
    }
}

KERNEL(VG_BLOCK) fill(vg_fill_arguments p) {
    FOR_EACH (i, p.count) {
        ((real *)p.y)[i] = p.values ? (real)p.factor * ((const real *)p.values)[i / p.inner % p.period] : 0;
    }
}

INLINE vg_index clamped(vg_index value, vg_index low, vg_index high) {
    return value < low ? low : smaller(value, high);
}

// The device's own conversion to an integer already drops the fraction and saturates.
KERNEL(VG_BLOCK) copy(vg_copy_arguments p) {
    FOR_EACH (i, p.count) {
        vg_index row = i / p.length, column = i - row * p.length;
        vg_index from = row * p.from_pitch + column, to = row * p.to_pitch + column, whole;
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

KERNEL(VG_BLOCK) sgd(vg_update_arguments p) {
    real *parameter = (real *)p.parameter, *velocity = (real *)p.mean;
    FOR_EACH (i, p.count) {
        real direction = ((const real *)p.gradient)[i] + (real)p.weight_decay * parameter[i];
        if (velocity) {
            real moved = velocity[i] = (real)p.momentum * velocity[i] + direction;
            direction = p.nesterov ? direction + (real)p.momentum * moved : moved;
        }
        parameter[i] -= (real)p.learning_rate * direction;
    }
}

KERNEL(VG_BLOCK) adamw(vg_update_arguments p) {
    real *parameter = (real *)p.parameter, *means = (real *)p.mean, *squares = (real *)p.square;
    real kept = p.coupled_decay ? 1 : (real)(1 - p.learning_rate * p.weight_decay);
    real step_size = (real)(p.learning_rate / p.mean_bias);
    FOR_EACH (i, p.count) {
        real gradient = ((const real *)p.gradient)[i];
        if (p.coupled_decay) gradient += (real)p.weight_decay * parameter[i];
        real mean = means[i] += (real)(1 - p.momentum) * (gradient - means[i]);
        real square = squares[i] = (real)p.beta2 * squares[i] + (real)(1 - p.beta2) * gradient * gradient;
        parameter[i] =
            kept * parameter[i] - step_size * mean / (sqrt(square / (real)p.square_bias) + (real)p.eps);
    }
}
