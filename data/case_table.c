#include "data/case_table.h"

#include <errno.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/words.h"
#include "data/csv.h"
#include "data/folder_files.h"

enum { MOST_CELLS = 1 << 24, MOST_TITLE_ROWS = 32, LONGEST_HEADING = 32 };

// What a column is for, and the headings that say so.
typedef struct role {
    const char *name;
    const char *headings[12];
    bool takes_suffix; // as in "patient_id"
} role;

static const role of_cases = {
    "case", {"case", "id", "name", "file", "image", "scan", "path", "filepath", "imagepath"}, true};
static const role of_subjects = {"subject", {"subject", "patient", "participant", "ptid", "mrn"}, true};
static const role of_targets = {"target", {"target", "label", "class"}, false};
static const role of_folds = {"fold", {"fold"}, true};

// Only letters and digits count, so "Patient ID" is "patientid".
static bool suits(const char *heading, const role *wanted) {
    static const char *const suffixes[] = {"", "id", "name", "no", "nr", "number", "code"};
    char word[LONGEST_HEADING + 1] = "";
    for (size_t length = 0; *heading && length < LONGEST_HEADING; heading++)
        if (!strchr(" _-.#", *heading)) word[length++] = *heading;
    for (const char *const *stem = wanted->headings; *stem; stem++)
        for (int i = 0; i < (wanted->takes_suffix ? VG_COUNT_OF(suffixes) : 1); i++)
            if (vg_starts_with_word(word, *stem) && vg_is_word(word + strlen(*stem), suffixes[i])) return true;
    return false;
}

static bool is_same_heading(const char *heading, const char *given) {
    for (; *heading && *given; heading++, given++) {
        const bool is_letter = (*given | ' ') >= 'a' && (*given | ' ') <= 'z';
        if (*heading != *given && !(is_letter && (*heading | ' ') == (*given | ' '))) return false;
    }
    return *heading == *given;
}

static int filled_cells(const vg_table_row *row) {
    int filled = 0;
    for (int i = 0; i < row->count; i++) filled += *row->cells[i] != '\0';
    return filled;
}

static bool names_the_cases(const vg_table_row *row, const char *given) {
    bool found = false;
    for (int i = 0; i < row->count; i++)
        found |= given ? is_same_heading(row->cells[i], given)
                       : suits(row->cells[i], &of_cases) || suits(row->cells[i], &of_subjects);
    return found && filled_cells(row) > 1;
}

// The header is the first row with a heading for the cases, or else the first with two cells.
static void read_rows(vg_csv *csv, const char *case_column, vg_case_table *table) {
    const int64_t most_cells = (int64_t)csv->lines + csv->separators;
    if (most_cells > MOST_CELLS)
        vg_fail(table->ctx, VG_ERROR_UNSUPPORTED, "%s has %lld cells, but the limit is %d", table->path,
                (long long)most_cells, MOST_CELLS);
    char **cells = vg_scratch(table->ctx, table->path, most_cells + 1, sizeof *cells);
    vg_table_row *rows = vg_scratch(table->ctx, table->path, csv->lines + 1, sizeof *rows);
    int64_t count = 0, header = -1;
    bool is_sure = false;
    for (vg_csv_row row; cells && rows && vg_csv_next_row(csv, !is_sure && count < MOST_TITLE_ROWS, &row);) {
        if (row.count == 0) continue;
        rows[count] = (vg_table_row){cells, row.count, row.line};
        for (int i = 0; i < row.count; i++) *cells++ = row.fields[i];
        if (!is_sure && count < MOST_TITLE_ROWS) {
            is_sure = names_the_cases(&rows[count], case_column);
            if (is_sure || (header < 0 && filled_cells(&rows[count]) > 1)) {
                header = count;
                table->separator = csv->separator[0];
            }
        }
        count++;
    }
    if (header < 0 || header + 1 == count) {
        vg_fail(table->ctx, VG_ERROR_FORMAT, "%s needs a header with two columns or more, and rows below it",
                table->path);
        return;
    }
    table->header = rows[header];
    table->rows = rows + header + 1;
    table->row_count = count - header - 1;
}

static void refuse_columns(const vg_case_table *table, const role *wanted, const char *fault,
                           const char *given) {
    char headings[400] = "";
    for (int i = 0; i < table->header.count; i++) {
        const size_t used = strlen(headings);
        snprintf(headings + used, sizeof headings - used, "%s\"%s\"", i ? ", " : "", table->header.cells[i]);
    }
    vg_fail(table->ctx, VG_ERROR_FORMAT,
            "%s has %s for the %s%s%s; choose with --%s-column among those of line %d: %s", table->path, fault,
            wanted->name, given ? " that is called " : "", given ? given : "", wanted->name, table->header.line,
            headings);
}

static bool is_free(const vg_case_table *table, int column) {
    return *table->header.cells[column] && column != table->name && column != table->target &&
           column != table->subject && column != table->fold;
}

// -1 if no heading tells.
static int find_column(const vg_case_table *table, const role *wanted, const char *given) {
    int found = -1, count = 0;
    for (int i = 0; i < table->header.count && (!given || *given); i++) {
        const char *heading = table->header.cells[i];
        if (!(given ? is_same_heading(heading, given) : is_free(table, i) && suits(heading, wanted))) continue;
        found = i;
        count++;
    }
    if (count > 1 || (given && *given && !count))
        refuse_columns(table, wanted, count ? "several columns" : "no column", given);
    return found;
}

// The first column that has no purpose yet, if just `expected` are left.
static int remaining_column(const vg_case_table *table, const role *wanted, int expected) {
    int first = -1, count = 0;
    for (int i = 0; i < table->header.count; i++)
        if (is_free(table, i) && count++ == 0) first = i;
    if (count != expected) refuse_columns(table, wanted, "no heading that tells the column", NULL);
    return first;
}

// The columns that were named come first, so that a usual heading cannot claim one of them.
static void find_columns(const vg_targets_options *options, vg_case_table *table) {
    const role *roles[] = {&of_targets, &of_folds, &of_subjects, &of_cases};
    const char *given[] = {options->target_column, options->fold_column, options->subject_column,
                           options->case_column};
    int *columns[] = {&table->target, &table->fold, &table->subject, &table->name};
    for (int i = 0; i < VG_COUNT_OF(roles); i++)
        if (given[i]) *columns[i] = find_column(table, roles[i], given[i]);
    for (int i = 0; i < VG_COUNT_OF(roles); i++)
        if (!given[i]) *columns[i] = find_column(table, roles[i], NULL);
    // Where each subject has one scan, that is often named after it.
    if (table->name < 0) table->name = table->subject;
    if (table->name < 0) table->name = remaining_column(table, &of_cases, table->target < 0 ? 2 : 1);
    if (table->target < 0) table->target = remaining_column(table, &of_targets, 1);
    if (table->target == table->name)
        vg_fail(table->ctx, VG_ERROR_ARGUMENT, "%s: the column \"%s\" cannot hold both cases and targets",
                table->path, vg_cell_of_row(&table->header, table->name));
}

bool vg_read_case_table(const vg_file *file, const vg_targets_options *options, vg_case_table *table) {
    *table = (vg_case_table){file->ctx, file->path, .name = -1, .target = -1, .subject = -1, .fold = -1};
    if (!vg_check_path(file)) return false;
    if (vg_has_extension(file->path, ".xlsx") || vg_has_extension(file->path, ".xls") ||
        vg_has_extension(file->path, ".ods"))
        return vg_fail(file->ctx, VG_ERROR_UNSUPPORTED, "%s is a workbook; save it as CSV in UTF-8",
                       file->path);
    vg_csv csv = vg_csv_open(file);
    if (!csv.rest) return vg_fail(file->ctx, VG_ERROR_IO, "cannot open %s: %s", file->path, strerror(ENOENT));
    read_rows(&csv, options->case_column, table);
    if (!vg_ok(file->ctx)) return false;
    find_columns(options, table);
    table->lacks_columns = !vg_ok(file->ctx);
    for (const vg_table_row *row = table->rows; row < table->rows + table->row_count && vg_ok(file->ctx); row++)
        if (row->count > table->header.count)
            vg_fail(file->ctx, VG_ERROR_FORMAT,
                    "%s, line %d: has %d columns, but the header has %d; a cell with a separator needs quotes",
                    file->path, row->line, row->count, table->header.count);
    return vg_ok(file->ctx);
}

const char *vg_case_of_row(const vg_case_table *table, const vg_table_row *row) {
    if (table->name >= row->count) return "";
    char *name = row->cells[table->name];
    for (char *at = name; *at; at++)
        if (*at == '/' || *at == '\\') name = at + 1;
    // This is how a name that starts like a formula is kept as text.
    name += *name == '\'' && name[1] && strchr("=+-@", name[1]);
    name[vg_stem_length(name)] = '\0';
    return name;
}
