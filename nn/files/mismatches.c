#include "nn/files/mismatches.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/text.h"
#include "nn/module.h"

static size_t bytes_of(const char *name) {
    return name ? strlen(name) + 1 : 0;
}

static const char *copy_name(char **next, const char *name) {
    if (!name) return NULL;
    const char *copy = memcpy(*next, name, bytes_of(name));
    *next += bytes_of(name);
    return copy;
}

vg_load_report *vg_make_load_report(const vg_file *file, const vg_mismatch *mismatches, int64_t count,
                                    int64_t matched) {
    size_t bytes = sizeof(vg_load_report) + (size_t)count * sizeof *mismatches;
    for (int64_t i = 0; i < count; i++)
        bytes += bytes_of(mismatches[i].name) + bytes_of(mismatches[i].stored_name);
    vg_load_report *report = malloc(bytes);
    if (!report) {
        vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for the report");
        return NULL;
    }
    vg_mismatch *copies = (vg_mismatch *)(report + 1);
    char *next_name = (char *)(copies + count);
    *report = (vg_load_report){copies, count, .matched = matched};
    for (int64_t i = 0; i < count; i++) {
        copies[i] = mismatches[i];
        copies[i].name = copy_name(&next_name, mismatches[i].name);
        copies[i].stored_name = copy_name(&next_name, mismatches[i].stored_name);
        report->missing += copies[i].kind == VG_MISMATCH_MISSING;
        report->extra += copies[i].kind == VG_MISMATCH_EXTRA;
        report->misshapen += copies[i].kind == VG_MISMATCH_SHAPE;
    }
    return report;
}

const vg_load_report *vg_module_load_report(const vg_module *module) {
    return module ? module->load_report : NULL;
}

void vg_load_report_print(const vg_load_report *report, FILE *stream) {
    static const char *const kinds[] = {
        [VG_MISMATCH_MISSING] = "missing", [VG_MISMATCH_EXTRA] = "extra", [VG_MISMATCH_SHAPE] = "misshapen"};
    if (!report || !stream) return;
    fprintf(stream,
            "%" PRId64 " tensors match; %" PRId64 " missing, %" PRId64 " extra, %" PRId64 " misshapen\n",
            report->matched, report->missing, report->extra, report->misshapen);
    for (int64_t i = 0; i < report->count; i++) {
        const vg_mismatch *line = &report->mismatches[i];
        fprintf(stream, "%-9s  %s", kinds[line->kind], vg_show_name(line->name).text);
        if (line->kind != VG_MISMATCH_EXTRA) fprintf(stream, " %s", vg_show_shape(&line->shape).text);
        if (line->kind == VG_MISMATCH_SHAPE)
            fprintf(stream, ", but %s in the file", vg_show_shape(&line->stored_shape).text);
        if (line->stored_name && strcmp(line->stored_name, line->name) != 0)
            fprintf(stream, " (stored as %s)", vg_show_name(line->stored_name).text);
        fputc('\n', stream);
    }
}

// ---- The error ----

typedef struct message {
    char text[sizeof((vg_context *)NULL)->message];
} message;

// What a list needs at most besides its items: its opening, the count of those left out, and its closing.
enum { LIST_FRAME_BYTES = 80 };

VG_PRINTF(2) static void say(message *out, const char *format, ...) {
    size_t used = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(out->text + used, sizeof out->text - used, format, arguments);
    va_end(arguments);
}

static message describe(const vg_mismatch *item) {
    message out = {""};
    say(&out, "%s \"%s\"",
        item->kind == VG_MISMATCH_EXTRA ? "tensor"
        : item->is_buffer               ? "buffer"
                                        : "parameter",
        item->name);
    if (item->kind == VG_MISMATCH_SHAPE)
        say(&out, " is %s, but in the file it is %s", vg_show_shape(&item->shape).text,
            vg_show_shape(&item->stored_shape).text);
    return out;
}

// Lists the first of the `count` mismatches of a kind, and further ones while the message stays below `end`.
static void say_list(message *out, const vg_load_report *report, vg_mismatch_kind kind, int64_t count,
                     size_t end) {
    static const char *const openings[] = {[VG_MISMATCH_MISSING] = "it has no tensor for ",
                                           [VG_MISMATCH_EXTRA] = "it has ",
                                           [VG_MISMATCH_SHAPE] = ""};
    int64_t shown = 0;
    for (int64_t i = 0; i < report->count; i++) {
        if (report->mismatches[i].kind != kind) continue;
        message item = describe(&report->mismatches[i]);
        if (shown && strlen(out->text) + strlen(item.text) + LIST_FRAME_BYTES > end) break;
        say(out, "%s%s%s", shown ? ", " : "; ", shown ? "" : openings[kind], item.text);
        shown++;
    }
    if (shown < count) say(out, " and %" PRId64 " more", count - shown);
    if (kind == VG_MISMATCH_EXTRA)
        say(out, ", which %s no parameter of the module", count == 1 ? "is" : "match");
}

void vg_fail_on_mismatches(const vg_file *file, const vg_load_report *report, const char *hint) {
    const int64_t counts[] = {[VG_MISMATCH_MISSING] = report->missing,
                              [VG_MISMATCH_EXTRA] = report->extra,
                              [VG_MISMATCH_SHAPE] = report->misshapen};
    message out = {""};
    say(&out,
        "%s: %s does not fit the module, with %" PRId64 " missing, %" PRId64 " extra and %" PRId64
        " misshapen%s",
        file->caller, file->path, report->missing, report->extra, report->misshapen, hint);
    int lists = (report->missing > 0) + (report->extra > 0) + (report->misshapen > 0);
    for (int kind = 0; kind < VG_COUNT_OF(counts); kind++) {
        if (counts[kind] == 0) continue;
        size_t used = strlen(out.text), share = (sizeof out.text - used) / (size_t)vg_max(1, lists--);
        say_list(&out, report, (vg_mismatch_kind)kind, counts[kind], used + share);
    }
    vg_fail(file->ctx, report->mismatches[0].kind == VG_MISMATCH_SHAPE ? VG_ERROR_SHAPE : VG_ERROR_ARGUMENT,
            "%s", out.text);
}
