#include "kernels/shared/host_checks.h"

#include <inttypes.h>

#include "core/arithmetic.h"

enum { CACHED_BYTES = 2 << 20, EFFICIENT_POSITIONS = 192 };
enum { SCAN_TASK_BYTES = 1 << 18, MOST_SCAN_TASKS = 64 };

// Every axis that is indexed has an element 0, so ignoring that index lets nothing more pass.
vg_label_rule vg_label_rule_of(const vg_call *call) {
    const vg_shape *first = &call->in[0].shape;
    if (call->kernel != VG_KERNEL_GATHER && call->kernel != VG_KERNEL_SCATTER)
        return (vg_label_rule){*first, .count = first->dims[1], .ignored = call->params.loss.ignored};
    const vg_indexing *indexing = &call->params.indexing;
    int64_t length = (call->kernel == VG_KERNEL_GATHER ? first : &call->out[0].shape)->dims[indexing->axis];
    return (vg_label_rule){indexing->given, indexing->allows_negative ? -length : 0, length,
                           .are_indices = true};
}

bool vg_fail_for_label(vg_context *ctx, const char *op, const vg_label_rule *rule, int64_t index,
                       int64_t label) {
    vg_shape position = rule->shape;
    if (!rule->are_indices) {
        position = vg_shape_from(rule->shape.rank - 1, rule->shape.dims + 1);
        position.dims[0] = rule->shape.dims[0];
    }
    for (int axis = position.rank - 1; axis >= 0; axis--) {
        int64_t size = position.dims[axis];
        position.dims[axis] = index % size;
        index /= size;
    }
    if (rule->are_indices)
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "%s: index %" PRId64 " at %s is out of range for an axis of size %" PRId64 ", %" PRId64
                       " to %" PRId64,
                       op, label, vg_show_shape(&position).text, rule->count, rule->lowest, rule->count - 1);
    return vg_fail(ctx, VG_ERROR_ARGUMENT,
                   "%s: label %" PRId64 " at %s is not a class of logits %s, 0 to %" PRId64, op, label,
                   vg_show_shape(&position).text, vg_show_shape(&rule->shape).text, rule->count - 1);
}

// ---- Scanning labels ----

typedef enum finding { ONLY_CLASSES, SOME_IGNORED, SOME_BAD } finding;

typedef struct label_job {
    const vg_array *labels;
    int64_t count, task_length, classes, ignored;
    finding *findings; // of each task
} label_job;

// These loops have no early exit, so that the compiler makes vectors of them. A label is no class if it, or the
// last class minus it, has the sign bit. SSE2 has no comparison of 64 bits that could do this.
static finding scan_bytes(const uint8_t *labels, int64_t count, int64_t classes, int64_t ignored) {
    uint8_t largest = 0, largest_used = 0,
            skipped = ignored >= 0 && ignored <= UINT8_MAX ? (uint8_t)ignored : 0;
    for (int64_t i = 0; i < count; i++) {
        // A mask, because GCC turns a plain choice into a branch around the maximum.
        uint8_t used = labels[i] & (labels[i] == skipped ? 0 : UINT8_MAX);
        largest = labels[i] > largest ? labels[i] : largest;
        largest_used = used > largest_used ? used : largest_used;
    }
    return largest < classes ? ONLY_CLASSES : largest_used < classes ? SOME_IGNORED : SOME_BAD;
}

static finding scan_i32(const int32_t *labels, int64_t count, int64_t classes, int64_t ignored) {
    uint32_t last = (uint32_t)vg_min(classes - 1, INT32_MAX), outside = 0, bad = 0;
    int32_t skipped = ignored >= INT32_MIN && ignored <= INT32_MAX ? (int32_t)ignored : 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t signs = (uint32_t)labels[i] | (last - (uint32_t)labels[i]);
        outside |= signs;
        bad |= labels[i] == skipped ? 0 : signs;
    }
    return bad >> 31 ? SOME_BAD : outside >> 31 ? SOME_IGNORED : ONLY_CLASSES;
}

static finding scan_i64(const int64_t *labels, int64_t count, int64_t classes, int64_t ignored) {
    uint64_t last = (uint64_t)classes - 1, outside = 0, bad = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t label = (uint64_t)labels[i], signs = label | (last - label),
                 change = label ^ (uint64_t)ignored;
        outside |= signs;
        bad |= signs & (change | (0 - change));
    }
    return bad >> 63 ? SOME_BAD : outside >> 63 ? SOME_IGNORED : ONLY_CLASSES;
}

static void scan_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const label_job *job = argument;
    const void *values = vg_array_data(job->labels);
    int64_t first = task * job->task_length, count = vg_min(job->task_length, job->count - first);
    if (job->labels->dtype == VG_U8)
        job->findings[task] = scan_bytes((const uint8_t *)values + first, count, job->classes, job->ignored);
    else if (job->labels->dtype == VG_I32)
        job->findings[task] = scan_i32((const int32_t *)values + first, count, job->classes, job->ignored);
    else
        job->findings[task] = scan_i64((const int64_t *)values + first, count, job->classes, job->ignored);
}

static finding scan(vg_context *ctx, const vg_array *labels, int64_t classes, int64_t ignored) {
    finding findings[MOST_SCAN_TASKS], worst = ONLY_CLASSES;
    int64_t count = vg_array_numel(labels);
    int64_t length =
        vg_max(SCAN_TASK_BYTES / vg_dtype_size(labels->dtype), vg_ceil_div(count, MOST_SCAN_TASKS));
    int64_t tasks = vg_ceil_div(count, length);
    vg_parallel(ctx, tasks, scan_task, &(label_job){labels, count, length, classes, ignored, findings});
    for (int64_t task = 0; task < tasks; task++) worst = findings[task] > worst ? findings[task] : worst;
    return worst;
}

// ---- Remembering a scan ----

// The labels of this version are all below `classes`, but for those that equal `ignored` if there are any.
typedef struct good_labels {
    vg_derived derived;
    uint64_t version;
    int64_t classes, ignored;
    bool has_ignored;
} good_labels;

static void end_good_labels(vg_context *ctx, vg_derived *derived) {
    vg_give_record(ctx, derived, sizeof(good_labels));
}

// Only a device's losses remember. They read the device's copy, which lasts exactly as long as the version. The
// host's own kernels read memory that a borrower may have written to, and a scan is a small part of their time.
static good_labels *record_of(vg_context *ctx, const char *op, vg_buffer *buffer) {
    if (!vg_runs_on_device(ctx) || buffer->wrapping) return NULL;
    for (vg_derived *derived = buffer->derived; derived; derived = derived->next)
        if (derived->end == end_good_labels) return (good_labels *)derived;
    good_labels *record = vg_take_record(ctx, sizeof *record, op);
    if (!record) return NULL;
    *record = (good_labels){.derived = {buffer->derived, end_good_labels}};
    buffer->derived = &record->derived;
    return record;
}

bool vg_check_labels(vg_context *ctx, const vg_call *call) {
    const vg_array *labels = &call->in[1];
    const vg_label_rule rule = vg_label_rule_of(call);
    int64_t classes = rule.count, ignored = rule.ignored;
    good_labels *known = record_of(ctx, call->op, labels->buffer);
    if (!vg_ok(ctx) || !vg_array_fetch(ctx, call->op, labels)) return false;
    if (known && known->version == labels->buffer->version && known->classes <= classes &&
        (!known->has_ignored || known->ignored == ignored))
        return true;
    finding found = scan(ctx, labels, classes, ignored);
    if (found != SOME_BAD) {
        if (known)
            *known =
                (good_labels){known->derived, labels->buffer->version, classes, ignored, found == SOME_IGNORED};
        return true;
    }
    // The scan takes any negative label for a bad one, which an index need not be.
    for (int64_t index = 0, count = vg_array_numel(labels); index < count; index++) {
        int64_t label = vg_integer_at(vg_array_data(labels), labels->dtype, index);
        if ((label < rule.lowest || label >= classes) && label != ignored)
            return vg_fail_for_label(ctx, call->op, &rule, index, label);
    }
    return true;
}

// ---- Workspaces ----

int64_t vg_unfolded_positions(vg_context *ctx, int64_t position_bytes) {
    if (position_bytes > ctx->workspace_limit)
        vg_fail(ctx, VG_ERROR_MEMORY,
                "convolution: one output position unfolds to %" PRId64
                " bytes, but the workspace limit is %" PRId64 "; raise it with vg_set_workspace_limit",
                position_bytes, ctx->workspace_limit);
    if (vg_runs_on_device(ctx)) return ctx->workspace_limit / position_bytes;
    return vg_min(ctx->workspace_limit / position_bytes,
                  vg_max(CACHED_BYTES / position_bytes, EFFICIENT_POSITIONS));
}
