// Folds for a set with targets. Scans of one subject resemble each other, so a model that has trained on one
// scores too well on the next; a subject must therefore stay in one fold.
//
// Subjects are dealt out one by one, those with the most cases first. Each goes to the fold that so far has the
// fewest cases of its strata, which are the classes, or the deciles of the values. Ties go by the order of the
// scans and not by that of the rows, so sorting the spreadsheet changes no fold.
#include <inttypes.h>
#include <stdlib.h>

#include "core/arithmetic.h"
#include "data/csv.h"
#include "data/splits.h"
#include "data/targets.h"
#include "io/json/json.h"

enum { MOST_QUANTILES = 10 };

// A case, in a list of those of its subject.
typedef struct member {
    int64_t first, next; // the second is 0 at the end
    int64_t size;        // of the list, if this is its first; else 0
    int64_t stratum;
} member;

typedef struct ranked {
    double key, tie;
    int64_t index;
} ranked;

static int by_rank(const void *first, const void *second) {
    const ranked *a = first, *b = second;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    if (a->tie != b->tie) return a->tie < b->tie ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void group_cases(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows,
                        member *members) {
    vg_context *ctx = dataset->ctx;
    json_t *latest = json_object();
    for (int64_t i = 0; i < vg_dataset_count(dataset) && vg_ok(ctx); i++) {
        members[i].first = i;
        if (table->subject >= 0) {
            char key[VG_LOOSE_NAME_BYTES];
            const char *subject = vg_cell_of_row(rows[i], table->subject);
            if (vg_is_missing_cell(subject))
                vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: case %s has no subject in the column \"%s\"",
                        table->path, rows[i]->line, vg_dataset_name(dataset, i),
                        vg_cell_of_row(&table->header, table->subject));
            const json_t *before = json_object_get(latest, vg_loose_name(subject, key));
            if (before) {
                members[i].first = members[json_integer_value(before)].first;
                members[json_integer_value(before)].next = i;
            }
            vg_json_set(ctx, latest, key, json_integer(i));
            vg_json_set(ctx, vg_case_at(dataset, i), "subject", json_string_nocheck(subject));
        }
        members[members[i].first].size++;
    }
    json_decref(latest);
}

static void set_fold(vg_dataset *dataset, int64_t index, int64_t fold) {
    vg_json_set(dataset->ctx, vg_case_at(dataset, index), "fold", json_integer(fold));
}

static void deal_subjects(vg_dataset *dataset, member *members, ranked *order) {
    const int64_t count = vg_dataset_count(dataset);
    const int64_t quantiles = vg_clamp_int(count / VG_USUAL_FOLDS, 1, MOST_QUANTILES);
    for (int64_t i = 0; i < count; i++) order[i] = (ranked){vg_dataset_target(dataset, i), 0, i};
    qsort(order, (size_t)count, sizeof *order, by_rank);
    for (int64_t i = 0; i < count; i++)
        members[order[i].index].stratum = dataset->classes ? (int64_t)order[i].key : i * quantiles / count;
    for (int64_t i = 0; i < count; i++)
        order[i] = (ranked){(double)-members[i].size, (double)members[i].stratum, i};
    qsort(order, (size_t)count, sizeof *order, by_rank);
    int64_t held[VG_USUAL_FOLDS][VG_MAX_CLASSES] = {0}, totals[VG_USUAL_FOLDS] = {0};
    for (const ranked *subject = order; subject < order + count && subject->key < 0; subject++) {
        const int64_t size = members[subject->index].size;
        int64_t alike[VG_USUAL_FOLDS] = {0}, best = 0;
        for (int64_t fold = 0; fold < VG_USUAL_FOLDS; fold++) {
            for (int64_t n = 0, at = subject->index; n < size; n++, at = members[at].next)
                alike[fold] += held[fold][members[at].stratum];
            if (alike[fold] < alike[best] || (alike[fold] == alike[best] && totals[fold] < totals[best]))
                best = fold;
        }
        for (int64_t n = 0, at = subject->index; n < size; n++, at = members[at].next) {
            held[best][members[at].stratum]++;
            set_fold(dataset, at, best);
        }
        totals[best] += size;
    }
}

static void read_fold_column(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows) {
    if (dataset->folds_file)
        vg_dataset_warn(dataset, "%s is passed over, as %s has the folds", vg_dataset_folds_file(dataset),
                        table->path);
    json_decref(dataset->folds_file);
    dataset->folds_file = json_string_nocheck(table->path);
    dataset->splits = 0;
    if (!dataset->folds_file)
        vg_fail(dataset->ctx, VG_ERROR_MEMORY, "out of memory for the name %s", table->path);
    for (int64_t i = 0; i < vg_dataset_count(dataset) && vg_ok(dataset->ctx); i++) {
        const char *text = vg_cell_of_row(rows[i], table->fold);
        if (vg_csv_fold(text) < 0)
            vg_fail(dataset->ctx, VG_ERROR_FORMAT,
                    "%s, line %d: case %s needs a whole fold number, but has \"%s\"", table->path,
                    rows[i]->line, vg_dataset_name(dataset, i), text);
        set_fold(dataset, i, vg_csv_fold(text));
    }
}

static void refuse_split(const vg_dataset *dataset, int64_t fold, int64_t held_out, int64_t trained) {
    vg_fail(dataset->ctx, VG_ERROR_FORMAT,
            "%s splits the subject %s: fold %" PRId64
            " holds out %s but trains on %s, which would flatter its scores",
            vg_dataset_folds_file(dataset), vg_dataset_subject(dataset, held_out), fold,
            vg_dataset_name(dataset, held_out), vg_dataset_name(dataset, trained));
}

static void check_subject(const vg_dataset *dataset, const member *members, int64_t first) {
    for (int64_t at = members[first].next; at && !dataset->splits; at = members[at].next)
        if (vg_dataset_fold(dataset, at) != vg_dataset_fold(dataset, first))
            refuse_split(dataset, vg_dataset_fold(dataset, first), first, at);
    for (int64_t fold = 0; fold < dataset->splits; fold++) {
        int64_t held_out = -1, trained = -1;
        for (int64_t n = 0, at = first; n < members[first].size; n++, at = members[at].next) {
            if (vg_split_lists(vg_case_at(dataset, at), fold, true)) held_out = at;
            if (vg_split_lists(vg_case_at(dataset, at), fold, false)) trained = at;
        }
        if (held_out >= 0 && trained >= 0) refuse_split(dataset, fold, held_out, trained);
    }
}

void vg_take_target_folds(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows) {
    vg_context *ctx = dataset->ctx;
    const int64_t count = vg_dataset_count(dataset);
    member *members = vg_scratch(ctx, table->path, count, sizeof *members);
    ranked *order = vg_scratch(ctx, table->path, count, sizeof *order);
    if (!members || !order) return;
    group_cases(dataset, table, rows, members);
    if (table->fold >= 0) read_fold_column(dataset, table, rows);
    if (vg_ok(ctx) && !dataset->folds_file) deal_subjects(dataset, members, order);
    for (int64_t i = 0; i < count && dataset->folds_file && vg_ok(ctx); i++)
        if (members[i].size > 1) check_subject(dataset, members, i);
}
