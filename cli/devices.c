// `devices`: the back ends that work on this machine, and why others do not.
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "commands.h"
#include "results.h"

// A small product loads the libraries that the back end needs, and on a GPU it starts the self-test.
static bool can_multiply(vg_context *ctx) {
    vg_tensor one = vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 1);
    return vg_item(vg_matmul(one, one)) == 1;
}

// With --json, the report goes to stderr.
static int check_gpu(bool json) {
    const char *chosen = getenv("VOXGRAD_DEVICE");
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = chosen && *chosen ? NULL : "cuda"});
    bool passed = vg_check_gpu(ctx, json ? stderr : stdout);
    emit_json(ctx, json, json_pack("{s:b, s:o}", "passed", passed, "note", name_json(vg_device_note(ctx))));
    return finish(ctx);
}

static bool probe(const char *device, bool report_failure, bool json, json_t *list) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = device});
    bool usable = can_multiply(ctx);
    char note[1024];
    if (usable && strcmp(device, "cpu") == 0)
        snprintf(note, sizeof note, "%s, %d threads", vg_isa_name(ctx), vg_thread_count(ctx));
    else
        snprintf(note, sizeof note, "%s", usable ? vg_device_note(ctx) : vg_error_message(ctx));
    vg_context_destroy(ctx);
    if (!usable && !report_failure) return false;
    if (!json) printf("%-10s %s%s%s\n", device, usable ? "usable" : "not usable", *note ? ": " : "", note);
    json_array_append_new(
        list, json_pack("{s:s, s:b, s:o}", "name", device, "usable", usable, "note", name_json(note)));
    return usable;
}

int devices_command(int argc, char **argv) {
    bool checks = false;
    const flag flags[] = {
        {"check", "", "compare every GPU kernel with the cpu, and print a report", .on = &checks}, {0}};
    arguments line = read_arguments(
        argc, argv,
        &(syntax){"", 0, 0, "Lists the back ends that VOXGRAD_DEVICE can name, and the one in use.",
                  .examples = "  voxgrad devices\n  voxgrad devices --check > report.txt\n"
                              "  VOXGRAD_DEVICE=cuda:1 voxgrad train DATA --out run\n",
                  .flags = {flags}});
    if (checks) return check_gpu(line.json);
    json_t *list = json_array(), *isas = json_array();
    bool usable = true;
    for (int gpu = 0; usable; gpu++) {
        char name[24];
        snprintf(name, sizeof name, "cuda:%d", gpu);
        usable = probe(name, gpu == 0, line.json, list);
    }
    probe("cpu", true, line.json, list);
    probe("reference", true, line.json, list);
    if (!line.json) printf("instruction sets:");
    for (int i = 0; vg_available_isa(i); i++) {
        if (!line.json) printf(" %s", vg_available_isa(i));
        json_array_append_new(isas, json_string(vg_available_isa(i)));
    }
    vg_context *ctx = vg_context_create(NULL);
    if (vg_device_memory(ctx) > 0 && !can_multiply(ctx)) vg_clear_error(ctx); // the list has said why
    if (!line.json) printf("\nin use: %s\n", vg_ok(ctx) ? vg_device_name(ctx) : "none");
    emit_json(
        ctx, line.json,
        json_pack("{s:o, s:o, s:s}", "devices", list, "instruction_sets", isas, "in_use", vg_device_name(ctx)));
    return finish(ctx);
}
