// Loads a PTX module. Every kernel is decoded, so that all errors show at once, and the result is kept, so that
// the next context to load the same text pays only for comparing it.
#include <stdlib.h>

#include "tests/support/stand_in/device.h"
#include "tests/support/stand_in/parser.h"

static ptx_program *programs;

// As 10 * major + minor. CUDA 11 brought PTX 7 and 12 brought 8; 12.6 and 12.7 lag a step behind.
static int newest_ptx(int driver_version) {
    int version = (driver_version / 1000 - 4) * 10 + driver_version % 1000 / 10;
    return version >= 86 && version <= 89 ? version - 1 : version;
}

static int check_version(int version, int driver_version) {
    if (version <= newest_ptx(driver_version)) return VG_CU_SUCCESS;
    return stand_in_report(VG_CU_ERROR_UNSUPPORTED_PTX_VERSION, "PTX version %d.%d is newer than driver %d",
                           version / 10, version % 10, driver_version);
}

static void check_target(parser *p) {
    expect(p, ".target");
    token target = take(p);
    p->sm = strncmp(target.text, "sm_", 3) == 0 ? (int)strtol(target.text + 3, NULL, 10) : 0;
    if (!p->sm || p->sm > device_sm())
        reject(p, "target %.*s is above the device's sm_%d", target.length, target.text, device_sm());
    while (accept(p, ",")) take(p);
    expect(p, ".address_size");
    expect(p, "64");
}

static void index_definition(parser *p) {
    while (accept(p, ".visible") || accept(p, ".extern") || accept(p, ".weak")) continue;
    definition found = {.is_entry = accept(p, ".entry")};
    found.is_function = found.is_entry || accept(p, ".func");
    found.start = p->next;
    if (!found.is_function && find_space(p->next) < 0)
        reject(p, "unknown directive '%.*s'", p->next.length, p->next.text);
    if (accept(p, "("))
        while (!accept(p, ")")) take(p);
    while (*p->next.text == '.' || at_number(p)) take(p);
    found.name = take(p);
    while (!is(p->next, ";") && !(found.is_function && is(p->next, "{"))) take(p);
    bool is_prototype = accept(p, ";") && found.is_function;
    if (is_prototype) return;
    if (found.is_function) skip_braces(p);
    *APPEND(p->definitions, p->definition_count) = found;
}

static int parse(parser *p, int driver_version) {
    if (setjmp(p->failed)) return VG_CU_ERROR_INVALID_PTX;
    ptx_program *program = p->program;
    take(p);
    if (!accept(p, ".version")) return stand_in_report(VG_CU_ERROR_INVALID_IMAGE, "the module is not PTX");
    char *dot;
    program->version = 10 * (int)strtol(take(p).text, &dot, 10);
    if (*dot == '.') program->version += (int)strtol(dot + 1, NULL, 10);
    int result = check_version(program->version, driver_version);
    if (result) return result;
    check_target(p);
    while (*p->next.text) {
        if (is(p->next, ".file") || is(p->next, ".pragma")) {
            skip_line(p);
        } else if (accept(p, ".section")) {
            take(p);
            skip_braces(p);
        } else {
            index_definition(p);
        }
    }
    program->kernels = must_exist(calloc((size_t)p->definition_count + 1, sizeof *program->kernels));
    for (int index = 0; index < p->definition_count; index++) {
        if (!p->definitions[index].is_entry) continue;
        p->kernel = &program->kernels[program->kernel_count++];
        p->next = p->definitions[index].start;
        decode_kernel(p);
    }
    return VG_CU_SUCCESS;
}

static void free_program(ptx_program *program) {
    for (int index = 0; index < program->kernel_count; index++) {
        ptx_kernel *kernel = &program->kernels[index];
        free(kernel->name);
        free(kernel->code);
        free(kernel->constants);
        free(kernel->variables);
        free(kernel->image);
    }
    free(program->kernels);
    free(program->text);
    free(program);
}

int load_program(const char *text, int driver_version, const ptx_program **program) {
    for (*program = programs; *program; *program = (*program)->next)
        if (!strcmp((*program)->text, text)) return check_version((*program)->version, driver_version);
    ptx_program *loaded = must_exist(calloc(1, sizeof *loaded));
    loaded->text = must_exist(strdup(text));
    parser p = {.next = {loaded->text, 0, 1}, .program = loaded};
    int result = parse(&p, driver_version);
    free(p.definitions);
    free(p.symbols);
    free(p.labels);
    free(p.jumps);
    if (result) {
        free_program(loaded);
        return result;
    }
    loaded->next = programs;
    *program = programs = loaded;
    return VG_CU_SUCCESS;
}
