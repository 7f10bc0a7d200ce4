// Pairs the cases of a set with the rows of a table of targets. Rows without a scan take no part in what
// follows, so a footer with a total cannot become a class.
#include "data/targets.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "core/words.h"
#include "data/folder_files.h"
#include "io/json/json.h"

static const char caller[] = "dataset_with_targets";

// The first few names of many, for a message.
typedef struct examples {
    int64_t count;
    char text[320];
} examples;

static void add_example(examples *list, const char *name, int line) {
    enum { MOST_SHOWN = 8 };
    const size_t used = strlen(list->text);
    char place[24] = "";
    if (line) snprintf(place, sizeof place, " (line %d)", line);
    if (list->count <= MOST_SHOWN)
        snprintf(list->text + used, sizeof list->text - used, "%s%.60s%s", used ? ", " : "",
                 list->count < MOST_SHOWN ? name : "...", list->count < MOST_SHOWN ? place : "");
    list->count++;
}

const char *vg_loose_name(const char *name, char key[VG_LOOSE_NAME_BYTES]) {
    size_t length = strspn(name, "0123456789");
    const char *rest = name + length;
    if (*rest == '.' || *rest == ',') rest += 1 + strspn(rest + 1, "0");
    if (length == 0 || *rest)
        length = strlen(name);
    else
        for (; length > 1 && *name == '0'; length--) name++;
    if (length >= VG_LOOSE_NAME_BYTES) length = VG_LOOSE_NAME_BYTES - 1;
    for (size_t i = 0; i < length; i++)
        key[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] | ' ' : name[i]);
    key[length] = '\0';
    return key;
}

bool vg_is_missing_cell(const char *text) {
    static const char *const words[] = {"", "na", "n/a", "n.a.", "nan", "null", "<na>", "?", "#n/a", "#name?"};
    for (int i = 0; i < VG_COUNT_OF(words); i++)
        if (vg_is_word(text, words[i])) return true;
    return *text == '#' && text[strlen(text) - 1] == '!';
}

// A key that several cases have leads to -1.
static void enter_case(vg_context *ctx, json_t *cases, const char *key, int64_t index) {
    const json_t *known = json_object_get(cases, key);
    vg_json_set(ctx, cases, key, json_integer(known && json_integer_value(known) != index ? -1 : index));
}

// Fills `rows`, by case. A row may also name the file of a case's first channel.
static void match_rows(vg_dataset *all, const vg_case_table *table, const vg_table_row **rows) {
    vg_context *ctx = all->ctx;
    json_t *exact = json_object(), *loose = json_object();
    char key[VG_LOOSE_NAME_BYTES];
    for (int64_t i = 0; i < vg_dataset_count(all) && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        const char *file = vg_dataset_image_file(all, i, 0);
        enter_case(ctx, exact, vg_dataset_name(all, i), i);
        enter_case(ctx, loose, vg_loose_name(vg_dataset_name(all, i), key), i);
        if (file) enter_case(ctx, loose, vg_loose_name(vg_stem_of(ctx, file), key), i);
        vg_scope_end(scope);
    }
    examples unused = {0};
    for (const vg_table_row *row = table->rows; row < table->rows + table->row_count && vg_ok(ctx); row++) {
        const char *name = vg_case_of_row(table, row);
        const json_t *found = json_object_get(exact, name);
        if (!found) found = json_object_get(loose, vg_loose_name(name, key));
        const int64_t index = json_integer_value(found);
        if (!found)
            add_example(&unused, name, row->line);
        else if (index < 0)
            vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: \"%s\" fits several cases; give its full name",
                    table->path, row->line, name);
        else if (rows[index])
            vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: case %s is listed twice, first on line %d", table->path,
                    row->line, vg_dataset_name(all, index), rows[index]->line);
        else
            rows[index] = row;
    }
    if (unused.count == table->row_count)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s: the column \"%s\" has %s, but the cases have names such as %s; see --case-column",
                table->path, vg_cell_of_row(&table->header, table->name), unused.text, vg_dataset_name(all, 0));
    else if (unused.count)
        vg_dataset_warn(all, "%" PRId64 " row(s) of %s have no %s and are left out: %s", unused.count,
                        table->path, all->task ? "prediction" : "scan", unused.text);
    json_decref(exact);
    json_decref(loose);
}

static void report_unlabelled(vg_dataset *dataset, const vg_case_table *table, const examples *unlabelled,
                              bool may_skip) {
    if (!unlabelled->count) return;
    if (may_skip && vg_dataset_count(dataset))
        vg_dataset_warn(dataset, "%" PRId64 " case(s) have no target in %s and are left out: %s",
                        unlabelled->count, table->path, unlabelled->text);
    else
        vg_fail(dataset->ctx, VG_ERROR_FORMAT,
                "%" PRId64 " case(s) have no row in %s, or no target in its column \"%s\": %s%s",
                unlabelled->count, table->path, vg_cell_of_row(&table->header, table->target), unlabelled->text,
                vg_dataset_count(dataset) ? "; --skip-unlabelled leaves them out" : "");
}

// A case's entry is shared with `scans`, so the set gets a copy of each. `rows` then goes by its own cases.
static void keep_labelled(vg_dataset *dataset, const vg_dataset *scans, const vg_case_table *table,
                          const vg_table_row **rows, bool may_skip) {
    examples unlabelled = {0};
    json_array_clear(dataset->cases);
    for (int64_t i = 0; i < vg_dataset_count(scans) && vg_ok(dataset->ctx); i++) {
        if (!rows[i] || vg_is_missing_cell(vg_cell_of_row(rows[i], table->target))) {
            add_example(&unlabelled, vg_dataset_name(scans, i), rows[i] ? rows[i]->line : 0);
            continue;
        }
        rows[vg_dataset_count(dataset)] = rows[i];
        json_t *entry = vg_dataset_add(dataset, vg_dataset_name(scans, i));
        if (json_object_update(entry, vg_case_at(scans, i)) != 0)
            vg_fail(dataset->ctx, VG_ERROR_MEMORY, "%s: out of memory for the list of cases", caller);
    }
    report_unlabelled(dataset, table, &unlabelled, may_skip);
}

static void note_columns(vg_dataset *dataset, const vg_case_table *table) {
    static const char *const keys[] = {"case", "target", "subject", "fold"};
    const int columns[] = {table->name, table->target, table->subject, table->fold};
    dataset->columns = json_object();
    for (int i = 0; i < VG_COUNT_OF(keys); i++)
        if (columns[i] >= 0)
            vg_json_set(dataset->ctx, dataset->columns, keys[i],
                        json_string_nocheck(vg_cell_of_row(&table->header, columns[i])));
}

static bool check_arguments(const vg_dataset *scans, const vg_targets_options *options) {
    vg_context *ctx = scans->ctx;
    if (!scans->unlabelled || vg_has_targets(scans))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the set has labels or targets already; open it as unlabelled",
                caller);
    if (options->decimal_mark && options->decimal_mark != '.' && options->decimal_mark != ',')
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: decimal_mark must be '.' or ',', but is character %d", caller,
                options->decimal_mark);
    if (scans->task && options->task && options->task != scans->task)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "the predictions are %s, so the task cannot be another",
                scans->classes ? "classes" : "values");
    vg_check_int(ctx, caller, "task", options->task, 0, VG_TASK_REGRESSION);
    return VG_CHECK_RESERVED(ctx, caller, options);
}

vg_dataset *vg_dataset_with_targets(const vg_dataset *scans, const char *path,
                                    const vg_targets_options *options) {
    const vg_targets_options given = options ? *options : (vg_targets_options){0};
    vg_dataset *dataset = scans && check_arguments(scans, &given) ? vg_dataset_copy(scans) : NULL;
    if (!dataset) return NULL;
    vg_context *ctx = dataset->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    vg_case_table table;
    const vg_table_row **rows = vg_scratch(ctx, caller, vg_dataset_count(scans), sizeof(vg_table_row *));
    if (rows && vg_read_case_table(&(vg_file){ctx, caller, path}, &given, &table)) {
        note_columns(dataset, &table);
        match_rows(dataset, &table, rows);
        keep_labelled(dataset, scans, &table, rows, given.skip_unlabelled);
        if (vg_ok(ctx)) vg_take_target_values(dataset, &table, rows, &given);
        // Predictions are scored whatever their folds are.
        if (vg_ok(ctx) && !scans->task) vg_take_target_folds(dataset, &table, rows);
    }
    vg_scope_end(scope);
    if (vg_ok(ctx)) return dataset;
    vg_dataset_destroy(dataset);
    return NULL;
}

vg_targets_info vg_dataset_targets_info(const vg_dataset *dataset) {
    if (!dataset || !dataset->task) return (vg_targets_info){0};
    return (vg_targets_info){.task = dataset->task,
                             .classes = dataset->classes,
                             .case_column = vg_case_text(dataset->columns, "case"),
                             .target_column = vg_case_text(dataset->columns, "target"),
                             .subject_column = vg_case_text(dataset->columns, "subject"),
                             .fold_column = vg_case_text(dataset->columns, "fold")};
}

double vg_dataset_target(const vg_dataset *dataset, int64_t index) {
    const json_t *target = json_object_get(vg_case_at(dataset, index), "target");
    return target ? json_number_value(target) : NAN;
}

const char *vg_dataset_subject(const vg_dataset *dataset, int64_t index) {
    return vg_case_text(vg_case_at(dataset, index), "subject");
}

vg_tensor vg_target_tensor(vg_context *ctx, const vg_dataset *dataset, int64_t index) {
    vg_tensor target = vg_host_tensor(ctx, "dataset_read", dataset->classes ? VG_U8 : VG_F32, VG_SCALAR);
    void *value = vg_host_data(target);
    if (value && dataset->classes) *(uint8_t *)value = (uint8_t)vg_dataset_target(dataset, index);
    if (value && !dataset->classes) *(float *)value = (float)vg_dataset_target(dataset, index);
    return target;
}
