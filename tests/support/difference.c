#include "tests/support/difference.h"

#include <math.h>
#include <stdlib.h>

double relative_error(vg_tensor actual, vg_tensor expected) {
    int64_t count = vg_numel(expected);
    double *got = calloc(2 * (size_t)count + 1, sizeof *got), largest = 0;
    bool comparable = got && vg_shape_equal(vg_shape_of(actual), vg_shape_of(expected)) &&
                      vg_read(actual, VG_F64, got, count) && vg_read(expected, VG_F64, got + count, count);
    double error = comparable ? 0 : INFINITY;
    for (int64_t i = 0; comparable && i < count; i++) {
        double wanted = got[count + i];
        error = isnan(got[i] - wanted) ? INFINITY : fmax(error, fabs(got[i] - wanted));
        largest = fmax(largest, fabs(wanted));
    }
    free(got);
    return error == 0 || isinf(error) ? error : error / largest;
}
