// Turns a name such as fma.rm.f32 into the fields of an instruction. Any part that is not listed is an error.
#include "tests/support/stand_in/parser.h"

// clang-format off
static const struct { const char *name; ptx_op op; int operands; } opcodes[] = {
    {"mov", OP_MOV, 2}, {"add", OP_ADD, 3}, {"ld", OP_LD, 2}, {"fma", OP_MAD, 4}, {"mul", OP_MUL, 3},
    {"setp", OP_SETP, 3}, {"bra", OP_BRA, 1}, {"cvt", OP_CVT, 2}, {"st", OP_ST, 2}, {"shl", OP_SHL, 3},
    {"shr", OP_SHR, 3}, {"sub", OP_SUB, 3}, {"mad", OP_MAD, 4}, {"and", OP_AND, 3}, {"or", OP_OR, 3},
    {"selp", OP_SELP, 4}, {"cvta", OP_MOV, 2}, {"div", OP_DIV, 3}, {"rem", OP_REM, 3}, {"min", OP_MIN, 3},
    {"max", OP_MAX, 3}, {"abs", OP_ABS, 2}, {"neg", OP_NEG, 2}, {"xor", OP_XOR, 3}, {"not", OP_NOT, 2},
    {"shf", OP_SHF_L, 4}, {"bfe", OP_BFE, 4}, {"bfi", OP_BFI, 5}, {"prmt", OP_PRMT, 4}, {"popc", OP_POPC, 2},
    {"clz", OP_CLZ, 2}, {"brev", OP_BREV, 2}, {"copysign", OP_COPYSIGN, 3}, {"rcp", OP_RCP, 2},
    {"sqrt", OP_SQRT, 2}, {"rsqrt", OP_RSQRT, 2}, {"ex2", OP_EX2, 2}, {"lg2", OP_LG2, 2}, {"sin", OP_SIN, 2},
    {"cos", OP_COS, 2}, {"tanh", OP_TANH, 2}, {"ldu", OP_LD, 2}, {"atom", OP_ATOM, 3}, {"red", OP_RED, 2},
    {"brx", OP_BRX, 2}, {"call", OP_CALL, 0}, {"ret", OP_RET, 0}, {"exit", OP_EXIT, 0}, {"trap", OP_TRAP, 0},
    {"membar", OP_FENCE, 0}, {"fence", OP_FENCE, 0}, {"bar", OP_BARRIER, 1}, {"barrier", OP_BARRIER, 1},
    {"shfl", OP_SHFL, 5}, {"vote", OP_VOTE, 3}, {"bfind", OP_BFIND, 2}, {"dp2a", OP_DP2A_LO, 4},
    {"dp4a", OP_DP4A, 4},
};

// These have few forms, so each is listed whole, without its state spaces and cache hints.
static const struct { const char *name; ptx_op op; ptx_type type; int elements, flags, least_sm; } whole_forms[] = {
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", OP_MMA, BF16, 4, 0, 80},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", OP_MMA, F16, 4, 0, 80},
    {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", OP_MMA, TF32, 4, 0, 80},
    {"ldmatrix.sync.aligned.m8n8.x1.b16", OP_LDMATRIX, U32, 1, 0, 75},
    {"ldmatrix.sync.aligned.m8n8.x2.b16", OP_LDMATRIX, U32, 2, 0, 75},
    {"ldmatrix.sync.aligned.m8n8.x4.b16", OP_LDMATRIX, U32, 4, 0, 75},
    {"ldmatrix.sync.aligned.m8n8.x1.trans.b16", OP_LDMATRIX, U32, 1, TRANSPOSE, 75},
    {"ldmatrix.sync.aligned.m8n8.x2.trans.b16", OP_LDMATRIX, U32, 2, TRANSPOSE, 75},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.b16", OP_LDMATRIX, U32, 4, TRANSPOSE, 75},
    {"cp.async.ca.global", OP_COPY, U32, 1, 0, 80},
    {"cp.async.cg.global", OP_COPY, U32, 4, 0, 80},
    {"cp.async.commit_group", OP_COMMIT_COPIES, U32, 0, 0, 80},
    {"cp.async.wait_group", OP_WAIT_COPIES, U32, 0, 0, 80},
    {"cp.async.wait_all", OP_WAIT_ALL_COPIES, U32, 0, 0, 80},
    {"prefetch.global.L1", OP_PREFETCH, U32, 0, 0, 0},
    {"prefetch.global.L2", OP_PREFETCH, U32, 0, 0, 0},
};

typedef struct named { const char *name; int value; } named;

static const named types[] = {
    {".s32", S32}, {".f32", F32}, {".s64", S64}, {".u32", U32}, {".u64", U64}, {".f64", F64}, {".b32", U32},
    {".b64", U64}, {".pred", PRED}, {".u16", U16}, {".s16", S16}, {".b16", U16}, {".u8", U8}, {".s8", S8},
    {".b8", U8}, {".f16", F16}, {".bf16", BF16}, {".f16x2", F16X2}, {".bf16x2", BF16X2}, {".tf32", TF32}, {0},
};
static const named spaces[] = {
    {".global", GLOBAL}, {".shared", SHARED}, {".local", LOCAL}, {".param", PARAM}, {".const", CONSTANT},
    {".shared::cta", SHARED}, {0},
};
static const named roundings[] = {
    {".rn", NEAREST}, {".rz", TOWARD_ZERO}, {".rm", DOWNWARD}, {".rp", UPWARD}, {".rna", NEAREST_AWAY},
    {".rni", NEAREST}, {".rzi", TOWARD_ZERO}, {".rmi", DOWNWARD}, {".rpi", UPWARD}, {0},
};
static const named relations[] = {
    {".eq", EQUAL}, {".ne", LESS | GREATER}, {".lt", LESS}, {".le", LESS | EQUAL}, {".gt", GREATER},
    {".ge", GREATER | EQUAL}, {".lo", LESS}, {".ls", LESS | EQUAL}, {".hi", GREATER}, {".hs", GREATER | EQUAL},
    {".equ", UNORDERED | EQUAL}, {".neu", UNORDERED | LESS | GREATER}, {".ltu", UNORDERED | LESS},
    {".leu", UNORDERED | LESS | EQUAL}, {".gtu", UNORDERED | GREATER}, {".geu", UNORDERED | GREATER | EQUAL},
    {".num", LESS | EQUAL | GREATER}, {".nan", UNORDERED}, {0},
};
static const named atomics[] = {
    {".add", OP_ADD}, {".min", OP_MIN}, {".max", OP_MAX}, {".and", OP_AND}, {".or", OP_OR}, {".xor", OP_XOR},
    {".exch", OP_MOV}, {".cas", ATOM_CAS}, {".inc", ATOM_INC}, {".dec", ATOM_DEC}, {0},
};
static const named shuffles[] = {
    {".up", SHUFFLE_UP}, {".down", SHUFFLE_DOWN}, {".bfly", SHUFFLE_XOR}, {".idx", SHUFFLE_INDEX}, {0},
};
static const named votes[] = {{".all", VOTE_ALL}, {".any", VOTE_ANY}, {".ballot", VOTE_BALLOT}, {0}};
static const named bit_places[] = {{".shiftamt", AS_SHIFT}, {0}};
static const named no_modes[] = {{0}};

// Hints and scopes are worth nothing where one warp runs at a time.
static const named flags[] = {
    {".lo", 0}, {".to", 0}, {".nc", 0}, {".uni", 0}, {".sync", 0}, {".ftz", FLUSH}, {".sat", SATURATE},
    {".approx", APPROXIMATE}, {".clamp", CLAMP}, {".volatile", VOLATILE}, {".relaxed", VOLATILE}, {".full", 0},
    {".wrap", 0}, {".l", 0}, {".idx", 0}, {".aligned", 0}, {".ca", 0}, {".cg", 0}, {".cs", 0}, {".cv", 0},
    {".lu", 0}, {".wb", 0}, {".wt", 0}, {".cta", 0}, {".gl", 0}, {".gpu", 0}, {".sys", 0}, {".sc", 0},
    {".acq_rel", 0}, {".acquire", VOLATILE}, {".release", VOLATILE}, {".relu", RELU}, {0},
};
static const named cache_hints[] = {
    {".L2::64B", 0}, {".L2::128B", 0}, {".L2::256B", 0}, {".L1::no_allocate", 0}, {".L1::evict_first", 0},
    {".L1::evict_last", 0}, {".L1::evict_normal", 0}, {0},
};
// clang-format on

static int find(const named *table, token word) {
    for (; table->name; table++)
        if (word.text[1] == table->name[1] && is(word, table->name)) return table->value;
    return -1;
}

int find_type(token dotted) {
    return find(types, dotted);
}

int find_space(token dotted) {
    return find(spaces, dotted);
}

static const named *modes_of(ptx_op op) {
    switch (op) {
    case OP_SETP: return relations;
    case OP_ATOM:
    case OP_RED: return atomics;
    case OP_SHFL: return shuffles;
    case OP_VOTE: return votes;
    case OP_BFIND: return bit_places;
    default: return no_modes;
    }
}

static bool store(uint8_t *field, int found) {
    if (found >= 0) *field = (uint8_t)found;
    return found >= 0;
}

static bool apply_modifier(ptx_instruction *instruction, token part) {
    ptx_op op = instruction->op;
    if (store(&instruction->mode, find(modes_of(op), part))) return true;
    if (store(&instruction->space, find_space(part))) return true;
    if (store(&instruction->rounding, find(roundings, part))) {
        if (part.text[part.length - 1] == 'i') instruction->flags |= INTEGRAL;
    } else if ((op == OP_MUL || op == OP_MAD) && is(part, ".wide")) {
        instruction->op = op == OP_MUL ? OP_MUL_WIDE : OP_MAD_WIDE;
    } else if ((op == OP_MUL || op == OP_MAD) && is(part, ".hi")) {
        instruction->op = op == OP_MUL ? OP_MUL_HI : OP_MAD_HI;
    } else if ((op == OP_LD || op == OP_ST) && (is(part, ".v2") || is(part, ".v4"))) {
        instruction->elements = (uint8_t)(part.text[2] - '0');
    } else if ((op == OP_MIN || op == OP_MAX) && is(part, ".NaN")) {
        instruction->op = op == OP_MIN ? OP_MIN_NAN : OP_MAX_NAN;
    } else if (op == OP_DP2A_LO && is(part, ".hi")) {
        instruction->op = OP_DP2A_HI;
    } else if (op == OP_SHF_L && is(part, ".r")) {
        instruction->op = OP_SHF_R;
    } else if (op == OP_BARRIER && is(part, ".warp")) {
        instruction->op = OP_WARP_BARRIER;
    } else {
        int flag = find(flags, part);
        if (flag < 0) return find(cache_hints, part) >= 0;
        instruction->flags |= (uint16_t)flag;
    }
    return true;
}

static bool type_suits(const ptx_instruction *instruction, int type_count) {
    ptx_op op = instruction->op;
    if (op >= OP_BRA && op <= OP_WARP_BARRIER) return type_count == 0;
    if (type_count != (op == OP_CVT || (op >= OP_DP2A_LO && op <= OP_DP4A) ? 2 : 1)) return false;
    if (is_short_float(instruction->type) || is_short_float(instruction->source_type))
        return choose_short_float_compute(instruction);
    if (instruction->flags & RELU || instruction->rounding == NEAREST_AWAY) return false;
    if (op == OP_MIN_NAN || op == OP_MAX_NAN) return instruction->type == F32;
    if (is_float(instruction->type)) return op != OP_REM && (op < OP_MUL_HI || op > OP_BREV);
    if (instruction->flags & SATURATE && op != OP_CVT) return false;
    if (op == OP_MUL_WIDE || op == OP_MAD_WIDE) return bits_of(instruction->type) < 64;
    return op < OP_COPYSIGN || op > OP_TANH;
}

static token part_at(const char *start, const char *end) {
    const char *stop = start + 1;
    while (stop < end && *stop != '.') stop++;
    return (token){.text = start, .length = (int)(stop - start)};
}

// Whether the mnemonic has the parts of `name` and no others, apart from .shared and cache hints. They may come
// in any order, as they do from CuTe.
static bool has_parts_of(token mnemonic, const char *name) {
    const char *end = mnemonic.text + mnemonic.length, *name_end = name + strlen(name);
    uint32_t matched = 0;
    int length = 0;
    for (token part = {mnemonic.text, 0, 0}; part.text + part.length < end;) {
        part = part_at(part.text + part.length, end);
        if (find_space(part) == SHARED || find(cache_hints, part) >= 0) continue;
        token wanted = part_at(name, name_end);
        int index = 0;
        for (; matched >> index & 1 || !same(wanted, part); index++) {
            if (wanted.text + wanted.length == name_end) return false;
            wanted = part_at(wanted.text + wanted.length, name_end);
        }
        matched |= 1U << index;
        length += part.length;
    }
    return name + length == name_end;
}

static void require_target(parser *p, token mnemonic, int least_sm) {
    if (p->sm >= least_sm) return;
    p->next.line = mnemonic.line;
    reject(p, "'%.*s' needs sm_%d, but the target is sm_%d", mnemonic.length, mnemonic.text, least_sm, p->sm);
}

static bool decode_whole_form(parser *p, token mnemonic, ptx_instruction *instruction) {
    for (int row = 0; row < COUNT_OF(whole_forms); row++) {
        // The order of an mma's parts says which matrix each describes.
        const char *name = whole_forms[row].name;
        if (whole_forms[row].op == OP_MMA ? !is(mnemonic, name) : !has_parts_of(mnemonic, name)) continue;
        require_target(p, mnemonic, whole_forms[row].least_sm);
        instruction->op = whole_forms[row].op;
        instruction->type = instruction->source_type = whole_forms[row].type;
        instruction->elements = (uint8_t)whole_forms[row].elements;
        instruction->flags |= (uint16_t)whole_forms[row].flags;
        instruction->space = SHARED;
        return true;
    }
    return false;
}

int decode_mnemonic(parser *p, token mnemonic, ptx_instruction *instruction) {
    const char *end = mnemonic.text + mnemonic.length;
    token part = part_at(mnemonic.text, end);
    int row = 0, type_count = 0;
    while (row < COUNT_OF(opcodes) && !is(part, opcodes[row].name)) row++;
    bool known = row < COUNT_OF(opcodes);
    if (!known && decode_whole_form(p, mnemonic, instruction)) return instruction->op == OP_WAIT_COPIES;
    if (known) instruction->op = opcodes[row].op;
    while (known && part.text + part.length < end) {
        part = part_at(part.text + part.length, end);
        if (store(type_count ? &instruction->source_type : &instruction->type, find_type(part)))
            type_count++;
        else
            known = apply_modifier(instruction, part);
    }
    if (!known || !type_suits(instruction, type_count)) {
        p->next.line = mnemonic.line;
        reject(p, "unknown instruction '%.*s'", mnemonic.length, mnemonic.text);
    }
    if (type_count < 2) instruction->source_type = instruction->type;
    ptx_type type = instruction->type;
    if (type >= BF16 || instruction->source_type == BF16 || instruction->op == OP_MIN_NAN ||
        instruction->op == OP_MAX_NAN)
        require_target(p, mnemonic, 80);
    // Before sm_90, bf16 has only a fused multiply-add.
    if ((type == BF16 || type == BF16X2) && instruction->op >= OP_ADD && instruction->op <= OP_MUL)
        require_target(p, mnemonic, 90);
    bool converts_two = instruction->op == OP_CVT && (type == F16X2 || type == BF16X2);
    return opcodes[row].operands + (instruction->mode == ATOM_CAS || converts_two);
}
