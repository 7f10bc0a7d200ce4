// Decodes a kernel's statements. Calls, which the maths library leaves for pow and its like, are inlined.
#include <stdlib.h>

#include "tests/support/stand_in/device.h"
#include "tests/support/stand_in/parser.h"

enum { MOST_ARGUMENTS = 32, DEEPEST_CALL = 16 };
static const token end_of_call = {"<return>", 8, 0};

static void decode_block(parser *p);

static ptx_instruction blank(const parser *p, ptx_op op) {
    ptx_instruction instruction = {.guard = UNGUARDED, .line = p->next.line, .op = op, .elements = 1};
    for (int index = 0; index < OPERANDS; index++) instruction.operands[index] = ZERO;
    return instruction;
}

static void emit(parser *p, ptx_instruction instruction) {
    ptx_op op = instruction.op;
    bool fills_vector = op == OP_LD || op == OP_LDMATRIX || op == OP_MMA;
    int results = fills_vector ? instruction.elements : op < OP_LD || op == OP_ATOM || op >= OP_SHFL;
    for (int index = 0; index < results; index++)
        if (instruction.operands[index] < SINK * LANES) reject(p, "a result needs a register");
    if (op < OP_LD) instruction.compute = choose_compute(&instruction);
    bool may_be_shared = op >= OP_LD && op <= OP_RED && (instruction.space == SHARED || !instruction.space);
    if (may_be_shared && bits_of(instruction.type) / 8 < p->kernel->narrowest_shared)
        p->kernel->narrowest_shared = bits_of(instruction.type) / 8;
    p->kernel->has_barrier |= op == OP_BARRIER;
    *APPEND(p->kernel->code, p->kernel->code_count) = instruction;
}

static void emit_jump(parser *p, ptx_instruction instruction, token target) {
    instruction.op = OP_BRA;
    *APPEND(p->jumps, p->jump_count) = (label){target, {0}, p->frame, p->kernel->code_count};
    emit(p, instruction);
}

static void define_label(parser *p, token name, token targets) {
    *APPEND(p->labels, p->label_count) = (label){name, targets, p->frame, p->kernel->code_count};
}

static const label *find_label(parser *p, token name, int frame) {
    for (int index = 0; index < p->label_count; index++)
        if (p->labels[index].frame == frame && same(p->labels[index].name, name)) return &p->labels[index];
    p->next.line = name.line;
    reject(p, "unknown label '%.*s'", name.length, name.text);
}

// Returns the offset.
static int64_t take_address(parser *p, ptx_instruction *instruction, int index) {
    expect(p, "[");
    take_operand(p, instruction, index, U64);
    int64_t offset = accept(p, "+") || is(p->next, "-") ? (int64_t)take_number(p, S64) : 0;
    expect(p, "]");
    return offset;
}

static void take_values(parser *p, ptx_instruction *instruction) {
    bool braced = accept(p, "{");
    for (int index = 0; index < instruction->elements; index++) {
        if (index) expect(p, ",");
        take_operand(p, instruction, index, instruction->type);
    }
    if (braced) expect(p, "}");
}

static void take_access(parser *p, ptx_instruction *instruction, int operand_count) {
    bool loads = instruction->op == OP_LD || instruction->op == OP_LDMATRIX;
    if (loads || instruction->op == OP_ATOM) {
        take_values(p, instruction);
        expect(p, ",");
    }
    instruction->offset = take_address(p, instruction, ADDRESS);
    if (loads) return;
    expect(p, ",");
    if (instruction->op == OP_ST) {
        take_values(p, instruction);
        return;
    }
    take_operand(p, instruction, 1, instruction->type);
    if (operand_count < 4) return;
    expect(p, ",");
    take_operand(p, instruction, 2, instruction->type);
}

// The mnemonic has left the fewest words that it can copy in `elements`.
static void take_copy(parser *p, ptx_instruction *instruction) {
    instruction->offset = take_address(p, instruction, ADDRESS);
    expect(p, ",");
    instruction->source_offset = (int32_t)take_address(p, instruction, COPY_SOURCE);
    expect(p, ",");
    int bytes = (int)take_number(p, U32);
    if ((bytes != 4 && bytes != 8 && bytes != 16) || bytes < 4 * instruction->elements)
        reject(p, "this cp.async cannot copy %d bytes", bytes);
    instruction->elements = (uint8_t)(bytes / 4);
    set_constant(p, instruction, COPY_SOURCE_BYTES, (uint64_t)bytes, false);
    if (!accept(p, ",")) return;
    const symbol *found = find_symbol(p, p->next, &(int){0});
    if (found && found->is_predicate) instruction->mode = IGNORE_SOURCE;
    take_operand(p, instruction, COPY_SOURCE_BYTES, U32);
}

static void take_fragments(parser *p, ptx_instruction *instruction) {
    static const int starts[] = {MMA_D, MMA_A, MMA_B, MMA_C, OPERANDS};
    for (int fragment = 0; fragment < 4; fragment++) {
        if (fragment) expect(p, ",");
        for (int index = starts[fragment]; index < starts[fragment + 1]; index++) {
            expect(p, index == starts[fragment] ? "{" : ",");
            take_operand(p, instruction, index, index >= MMA_C ? F32 : U32);
        }
        expect(p, "}");
    }
}

// Reads {a, b} or {a, b, c, d} into the source operands, and returns how many there were.
static int take_parts(parser *p, ptx_instruction *instruction) {
    int count = 0;
    do take_operand(p, instruction, ++count, U32);
    while (count < 4 && accept(p, ","));
    expect(p, "}");
    if (count % 2 || bits_of(instruction->type) < 8 * count) reject(p, "a register has no %d parts", count);
    instruction->source_type = (uint8_t)__builtin_ctz((unsigned)(bits_of(instruction->type) / count / 8));
    return count;
}

static void decode_unpacking(parser *p, ptx_instruction parts) {
    int count = take_parts(p, &parts);
    expect(p, ",");
    ptx_instruction one = blank(p, OP_UNPACK);
    one.guard = parts.guard;
    one.flags = parts.flags;
    one.type = parts.source_type;
    one.source_type = parts.type;
    take_operand(p, &one, 1, one.source_type);
    for (int index = 0; index < count; index++) {
        one.operands[0] = parts.operands[index + 1];
        set_constant(p, &one, 2, (uint64_t)index * (uint64_t)bits_of(one.type), false);
        emit(p, one);
    }
}

static void take_plain_operands(parser *p, ptx_instruction *instruction, int count) {
    ptx_op op = instruction->op;
    if (op == OP_SHFL) instruction->operands[IN_RANGE] = SINK * LANES;
    for (int index = 0; index < count; index++) {
        if (index) expect(p, ",");
        if (op == OP_MOV && accept(p, "{")) {
            instruction->op = OP_PACK;
            take_parts(p, instruction);
            return;
        }
        bool is_members = op >= OP_WARP_BARRIER && index == count - 1;
        ptx_type type = operand_type(op, instruction->type, instruction->source_type, index);
        take_operand(p, instruction, is_members ? MEMBERS : index, type);
        if (op == OP_SHFL && accept(p, "|")) take_operand(p, instruction, IN_RANGE, PRED);
        if (op == OP_SHFL && instruction->operands[IN_RANGE] < 0) reject(p, "a result needs a register");
    }
}

// brx is followed by a jump for each of its targets.
static void decode_indexed_branch(parser *p, ptx_instruction instruction) {
    if (instruction.guard != UNGUARDED) reject(p, "unknown instruction: a guarded brx");
    take_operand(p, &instruction, 1, U32);
    expect(p, ",");
    token targets = find_label(p, take(p), p->frame)->targets, resume = p->next;
    if (!targets.text) reject(p, "brx needs a list of targets");
    int at = p->kernel->code_count;
    emit(p, instruction);
    p->next = targets;
    do emit_jump(p, instruction, take(p));
    while (accept(p, ","));
    p->kernel->code[at].offset = p->kernel->code_count - at - 1;
    p->next = resume;
}

static int take_arguments(parser *p, symbol *arguments, int count) {
    for (; !accept(p, ")"); accept(p, ",")) {
        const symbol *found = find_symbol(p, take(p), &(int){0});
        if (!found || found->kind != VARIABLE || count == MOST_ARGUMENTS) reject(p, "unknown kind of argument");
        arguments[count++] = *found;
    }
    return count;
}

static void decode_call(parser *p, const ptx_instruction *call) {
    symbol arguments[MOST_ARGUMENTS];
    int count = accept(p, "(") ? take_arguments(p, arguments, 0) : 0;
    accept(p, ",");
    token name = take(p);
    if (accept(p, ",") && accept(p, "(")) count = take_arguments(p, arguments, count);
    const definition *callee = find_definition(p, name);
    if (!callee || !callee->is_function || call->guard != UNGUARDED || p->call_depth == DEEPEST_CALL)
        reject(p, "cannot inline the call to '%.*s'", name.length, name.text);

    token resume = p->next;
    int frame = p->frame, symbol_count = p->symbol_count;
    p->next = callee->start;
    for (int bound = 0; !accept(p, "{");) {
        if (!is(take(p), ".param")) continue;
        while (*p->next.text == '.' || at_number(p)) take(p);
        if (bound == count) reject(p, "too few arguments for '%.*s'", name.length, name.text);
        arguments[bound].name = take(p);
        *APPEND(p->symbols, p->symbol_count) = arguments[bound++];
    }
    p->frame = ++p->frame_count;
    p->call_depth++;
    decode_block(p);
    define_label(p, end_of_call, (token){0});
    p->call_depth--;
    p->frame = frame;
    p->symbol_count = symbol_count;
    p->next = resume;
}

static void skip_statement(parser *p) {
    while (!accept(p, ";")) take(p);
}

static void decode_instruction(parser *p, token first) {
    ptx_instruction instruction = blank(p, OP_MOV);
    instruction.line = first.line;
    if (is(first, "@")) {
        ptx_instruction guard = instruction;
        if (accept(p, "!")) instruction.flags = NEGATED_GUARD;
        take_operand(p, &guard, 0, PRED);
        if (guard.operands[0] < 0) reject(p, "a guard needs a register");
        instruction.guard = guard.operands[0];
        first = take(p);
    }
    int count = decode_mnemonic(p, first, &instruction);
    ptx_op op = instruction.op;
    if (op == OP_BRA || (op == OP_RET && p->call_depth)) {
        emit_jump(p, instruction, op == OP_BRA ? take(p) : end_of_call);
    } else if (op == OP_BRX) {
        decode_indexed_branch(p, instruction);
    } else if (op == OP_PREFETCH) {
        take_address(p, &instruction, ADDRESS); // it changes no value, and no address makes it fault
    } else if (op == OP_CALL) {
        decode_call(p, &instruction);
    } else if (op == OP_MOV && accept(p, "{")) {
        decode_unpacking(p, instruction);
    } else {
        if ((op >= OP_LD && op <= OP_RED) || op == OP_LDMATRIX)
            take_access(p, &instruction, count);
        else if (op == OP_COPY)
            take_copy(p, &instruction);
        else if (op == OP_MMA)
            take_fragments(p, &instruction);
        else
            take_plain_operands(p, &instruction, count);
        emit(p, instruction);
    }
    expect(p, ";");
}

// Starts behind the opening brace.
static void decode_block(parser *p) {
    int symbol_count = p->symbol_count;
    while (!accept(p, "}")) {
        if (accept(p, "{")) {
            decode_block(p);
        } else if (*p->next.text != '.') {
            token first = take(p);
            if (!accept(p, ":")) {
                decode_instruction(p, first);
                continue;
            }
            bool is_list = accept(p, ".branchtargets");
            define_label(p, first, is_list ? p->next : (token){0});
            if (is_list) skip_statement(p);
        } else if (accept(p, ".reg")) {
            declare_registers(p);
        } else if (is(p->next, ".loc")) {
            skip_line(p);
        } else if (is(p->next, ".pragma")) {
            skip_statement(p);
        } else {
            declare_variable(p, false);
            expect(p, ";");
        }
    }
    p->symbol_count = symbol_count;
}

static void decode_launch_bounds(parser *p) {
    while (!accept(p, "{")) {
        token name = take(p);
        int sizes[3] = {1, 1, 1}, count = 0;
        do sizes[count++] = (int)take_number(p, U32);
        while (count < 3 && accept(p, ","));
        if (is(name, ".maxntid"))
            p->kernel->most_threads = sizes[0] * sizes[1] * sizes[2];
        else if (is(name, ".reqntid"))
            memcpy(p->kernel->required_block, sizes, sizeof sizes);
        else if (!is(name, ".minnctapersm") && !is(name, ".maxnreg"))
            reject(p, "unknown directive '%.*s'", name.length, name.text);
    }
}

static void mark_unused_elements(ptx_kernel *kernel) {
    bool *used = must_exist(calloc((size_t)kernel->register_words / LANES, sizeof *used));
    ptx_instruction *end = kernel->code + kernel->code_count;
    for (const ptx_instruction *at = kernel->code; at < end; at++)
        for (int index = at->op == OP_LD ? ADDRESS : 0; index < OPERANDS; index++)
            if (at->operands[index] >= 0) used[at->operands[index] / LANES] = true;
    for (ptx_instruction *at = kernel->code; at < end; at++)
        for (int index = 0; at->op == OP_LD && at->elements > 1 && index < at->elements; index++)
            if (!used[at->operands[index] / LANES]) at->unused |= (uint8_t)(1 << index);
    free(used);
}

void decode_kernel(parser *p) {
    ptx_kernel *kernel = p->kernel;
    token name = take(p);
    kernel->name = must_exist(strndup(name.text, (size_t)name.length));
    kernel->register_words = FIXED_REGISTERS * LANES;
    kernel->most_threads = MOST_THREADS;
    kernel->narrowest_shared = 4;
    // The constants begin with a wide zero, which every empty place in the cache points at.
    kernel->constant_words = 2 * LANES;
    kernel->constants = memset(grown(NULL, 0, 2 * LANES, sizeof(uint32_t)), 0, LANES * sizeof(uint64_t));
    memset(p->constant_cache, 0, sizeof p->constant_cache);
    p->symbol_count = p->label_count = p->jump_count = 0;

    if (accept(p, "("))
        for (; !accept(p, ")"); accept(p, ",")) declare_variable(p, true);
    kernel->parameter_count = kernel->variable_count;
    kernel->parameter_bytes = kernel->image_bytes;
    if (kernel->parameter_bytes > 4096) reject(p, "%s has more than 4096 bytes of parameters", kernel->name);
    decode_launch_bounds(p);
    decode_block(p);
    emit(p, blank(p, OP_EXIT));
    if (kernel->shared_bytes > MOST_SHARED_BYTES)
        reject(p, "%s uses %d bytes of shared memory, above %d", kernel->name, kernel->shared_bytes,
               MOST_SHARED_BYTES);
    for (int index = 0; index < p->jump_count; index++) {
        const label *jump = &p->jumps[index];
        kernel->code[jump->instruction].offset = find_label(p, jump->name, jump->frame)->instruction;
    }
    mark_unused_elements(kernel);
}
