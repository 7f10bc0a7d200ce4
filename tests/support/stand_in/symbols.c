// Declarations of registers and variables, and the operands that name them.
#include "tests/support/stand_in/parser.h"

static ptx_type take_type(parser *p) {
    token word = take(p);
    int type = find_type(word);
    if (type < 0) reject(p, "unknown type '%.*s'", word.length, word.text);
    return type;
}

void declare_registers(parser *p) {
    ptx_type type = take_type(p);
    bool wide = bits_of(type) == 64;
    do {
        symbol declared = {take(p), REGISTER, p->kernel->register_words, 1, wide, type == PRED};
        if (accept(p, "<")) {
            declared.kind = NUMBERED_REGISTERS;
            declared.count = (int)take_number(p, U32);
            expect(p, ">");
        }
        p->kernel->register_words += declared.count * (LANES << wide);
        *APPEND(p->symbols, p->symbol_count) = declared;
    } while (accept(p, ","));
    expect(p, ";");
}

static uint32_t reserve(int *used, uint32_t bytes, uint32_t alignment) {
    uint32_t start = ((uint32_t)*used + alignment - 1) & -alignment;
    *used = (int)(start + bytes);
    return start;
}

static void place_in_image(parser *p, ptx_variable *variable, ptx_type type, uint32_t alignment) {
    ptx_kernel *kernel = p->kernel;
    int before = kernel->image_bytes;
    variable->storage = reserve(&kernel->image_bytes, variable->bytes, alignment);
    kernel->image = grown(kernel->image, before, kernel->image_bytes - before, 1);
    memset(kernel->image + before, 0, (size_t)(kernel->image_bytes - before));
    if (!accept(p, "=")) return;
    bool braced = accept(p, "{");
    uint32_t filled = 0, step = (uint32_t)bits_of(type) / 8;
    do {
        if (filled == variable->bytes) reject(p, "too many initial values");
        memcpy(kernel->image + variable->storage + filled, &(uint64_t){take_number(p, type)}, step);
        filled += step;
    } while (braced && accept(p, ","));
    if (braced) expect(p, "}");
}

void declare_variable(parser *p, bool is_kernel_parameter) {
    ptx_kernel *kernel = p->kernel;
    int space = find_space(take(p));
    if (space < 0) reject(p, "expected a state space");
    uint32_t alignment = accept(p, ".align") ? (uint32_t)take_number(p, U32) : 0;
    ptx_type type = take_type(p);
    if (accept(p, ".ptr")) {
        accept(p, ".global");
        if (accept(p, ".align")) take_number(p, U32);
    }
    symbol declared = {take(p), VARIABLE, kernel->variable_count, 1, false, false};
    ptx_variable variable = {.space = (uint8_t)space};
    uint64_t bytes = (uint64_t)bits_of(type) / 8;
    if (!alignment) alignment = (uint32_t)bytes;
    for (; accept(p, "["); expect(p, "]")) bytes *= is(p->next, "]") ? 0 : take_number(p, U32);
    if (bytes + alignment > 1 << (WINDOW_BITS - 1) || kernel->variable_count == MOST_VARIABLES)
        reject(p, "'%.*s' does not fit in the stand-in", declared.name.length, declared.name.text);
    variable.bytes = (uint32_t)bytes;
    // No better aligned than it asks to be.
    variable.address = ((uint32_t)(2 * declared.place + 3) << (WINDOW_BITS - 1)) + alignment;
    variable.per_thread = space == LOCAL || (space == PARAM && !is_kernel_parameter);
    variable.sized_by_launch = space == SHARED && !bytes;
    if (variable.per_thread)
        variable.storage = reserve(&kernel->local_bytes, variable.bytes, alignment);
    else if (space == SHARED)
        variable.storage = reserve(&kernel->shared_bytes, variable.bytes, alignment);
    else
        place_in_image(p, &variable, type, alignment);
    *APPEND(kernel->variables, kernel->variable_count) = variable;
    *APPEND(p->symbols, p->symbol_count) = declared;
}

const symbol *find_symbol(const parser *p, token name, int *number) {
    token stem = name;
    int suffix = 0;
    for (int unit = 1; stem.length > 1 && unit < 10000000; unit *= 10, stem.length--) {
        int digit = stem.text[stem.length - 1] - '0';
        if (digit < 0 || digit > 9) break;
        suffix += digit * unit;
    }
    for (int index = p->symbol_count - 1; index >= 0; index--) {
        const symbol *candidate = &p->symbols[index];
        bool numbered = candidate->kind == NUMBERED_REGISTERS;
        *number = numbered ? suffix : 0;
        if (numbered && (stem.length == name.length || suffix >= candidate->count)) continue;
        if (same(candidate->name, numbered ? stem : name)) return candidate;
    }
    return NULL;
}

const definition *find_definition(const parser *p, token name) {
    for (int index = 0; index < p->definition_count; index++)
        if (same(p->definitions[index].name, name)) return &p->definitions[index];
    return NULL;
}

static void set_operand(ptx_instruction *instruction, int index, int32_t operand, bool wide) {
    instruction->operands[index] = operand;
    instruction->wide = (uint8_t)((instruction->wide & ~(1 << index)) | wide << index);
}

void set_constant(parser *p, ptx_instruction *instruction, int index, uint64_t value, bool wide) {
    ptx_kernel *kernel = p->kernel;
    if (!wide) value = (uint32_t)value;
    int32_t *cached = &p->constant_cache[wide][value % CONSTANT_CACHE];
    if (lane_value(kernel->constants + *cached, wide, 0) != value) {
        *cached = kernel->constant_words;
        kernel->constants = grown(kernel->constants, *cached, LANES << wide, sizeof(uint32_t));
        kernel->constant_words += LANES << wide;
        for (int word = 0; word < LANES << wide; word++)
            kernel->constants[*cached + word] = (uint32_t)(value >> (wide && word % 2 ? 32 : 0));
    }
    set_operand(instruction, index, ~*cached, wide);
}

static int find_fixed_register(token name) {
    static const char *const names[] = {"%tid.x",    "%tid.y",    "%tid.z",   "%ntid.x",  "%ntid.y",
                                        "%ntid.z",   "%ctaid.x",  "%ctaid.y", "%ctaid.z", "%nctaid.x",
                                        "%nctaid.y", "%nctaid.z", "%laneid",  "_"};
    for (int index = 0; index < COUNT_OF(names); index++)
        if (is(name, names[index])) return index;
    return -1;
}

static int module_variable(parser *p, token name) {
    definition *found = (definition *)find_definition(p, name);
    if (!found || found->is_function) reject(p, "unknown name '%.*s'", name.length, name.text);
    if (found->user != p->kernel) {
        token resume = p->next;
        p->next = found->start;
        declare_variable(p, false);
        p->next = resume;
        found->user = p->kernel;
        found->variable = p->kernel->variable_count - 1;
    }
    return found->variable;
}

void take_operand(parser *p, ptx_instruction *instruction, int index, ptx_type type) {
    bool wide = bits_of(type) == 64;
    if (at_number(p) || is(p->next, "WARP_SZ")) {
        set_constant(p, instruction, index, accept(p, "WARP_SZ") ? LANES : take_number(p, type), wide);
        return;
    }
    token name = take(p);
    int number = 0;
    const symbol *found = find_symbol(p, name, &number);
    int fixed = found ? -1 : find_fixed_register(name);
    if (fixed >= 0) {
        set_operand(instruction, index, fixed * LANES, fixed == SINK && wide);
    } else if (found && found->kind != VARIABLE) {
        set_operand(instruction, index, found->place + number * (LANES << found->wide), found->wide);
    } else {
        int variable = found ? found->place : module_variable(p, name);
        uint64_t offset = accept(p, "+") ? take_number(p, S64) : 0;
        set_constant(p, instruction, index, p->kernel->variables[variable].address + offset, wide);
    }
}
