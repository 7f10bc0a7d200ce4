// PTX in decoded form. A register is 32 lanes side by side, of 32 bits each or, if it is wide, of 64.
#ifndef VG_TESTS_SUPPORT_STAND_IN_PTX_H
#define VG_TESTS_SUPPORT_STAND_IN_PTX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define INLINED static inline __attribute__((always_inline))

enum { LANES = 32, MOST_THREADS = 1024, MOST_SHARED_BYTES = 48 << 10 };

// Untyped bits (.b32) are unsigned. A predicate is a lane of 0 or 1.
// The types after PRED are the short floats, which short_floats.c computes with.
// clang-format off
typedef enum ptx_type {
    U8, U16, U32, U64, S8, S16, S32, S64, F32, F64, PRED, F16, BF16, F16X2, BF16X2, TF32
} ptx_type;
// clang-format on
typedef enum ptx_space { GENERIC, GLOBAL, SHARED, LOCAL, PARAM, CONSTANT } ptx_space;

// clang-format off
typedef enum ptx_op {
    OP_MOV, OP_PACK, OP_UNPACK, OP_CVT, OP_SETP, OP_SELP,
    OP_ADD, OP_SUB, OP_MUL, OP_MAD, OP_DIV, OP_REM, OP_MIN, OP_MAX, OP_MIN_NAN, OP_MAX_NAN, OP_ABS, OP_NEG,
    OP_MUL_HI, OP_MAD_HI, OP_MUL_WIDE, OP_MAD_WIDE,
    OP_AND, OP_OR, OP_XOR, OP_NOT, OP_SHL, OP_SHR, OP_SHF_L, OP_SHF_R,
    OP_BFE, OP_BFI, OP_PRMT, OP_POPC, OP_CLZ, OP_BFIND, OP_DP2A_LO, OP_DP2A_HI, OP_DP4A, OP_BREV,
    OP_COPYSIGN, OP_RCP, OP_SQRT, OP_RSQRT, OP_EX2, OP_LG2, OP_SIN, OP_COS, OP_TANH,
    OP_LD, OP_ST, OP_ATOM, OP_RED,
    OP_COPY, OP_COMMIT_COPIES, OP_WAIT_COPIES, OP_WAIT_ALL_COPIES, OP_LDMATRIX, OP_MMA,
    OP_BRA, OP_BRX, OP_CALL, OP_RET, OP_EXIT, OP_TRAP, OP_PREFETCH, OP_FENCE,
    OP_BARRIER, OP_WARP_BARRIER, OP_SHFL, OP_VOTE,
} ptx_op;
// clang-format on

// What `mode` holds: for setp the relations that make it true, for atom a ptx_op, or one of these.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum {
    SHUFFLE_UP = 64,
    SHUFFLE_DOWN,
    SHUFFLE_XOR,
    SHUFFLE_INDEX,
    VOTE_ALL,
    VOTE_ANY,
    VOTE_BALLOT,
    ATOM_CAS,
    ATOM_INC,
    ATOM_DEC,
    IGNORE_SOURCE,
    AS_SHIFT
};

enum { NEAREST, TOWARD_ZERO, DOWNWARD, UPWARD, NEAREST_AWAY };
enum { FLUSH = 1, SATURATE = 2, INTEGRAL = 4, CLAMP = 8, APPROXIMATE = 16, VOLATILE = 32, NEGATED_GUARD = 64 };
enum { RELU = 128, TRANSPOSE = 256 };

// An operand is an offset in words into the warp's registers or, complemented, into the kernel's constants.
// The result comes first, then the sources; a load or store has its values first. Some places are fixed.
enum { ADDRESS = 4, MEMBERS = 4, IN_RANGE = 5, COPY_SOURCE = 1, COPY_SOURCE_BYTES = 2 };
enum { MMA_D = 0, MMA_A = 4, MMA_B = 8, MMA_C = 10, OPERANDS = 14 };
enum { ZERO = ~0, UNGUARDED = -1 };

// The first registers of every warp. The sink takes results that nobody wants.
enum { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANE_ID = 12, SINK = 13, FIXED_REGISTERS = 15 };

typedef struct ptx_registers {
    uint32_t *words;
    const uint32_t *constants;
} ptx_registers;

typedef struct ptx_instruction ptx_instruction;
typedef void ptx_compute(const ptx_instruction *instruction, ptx_registers registers, uint32_t lanes);

struct ptx_instruction {
    ptx_compute *compute; // set for arithmetic
    int64_t offset;       // added to an address; the target of a branch; the number of targets of brx
    int32_t guard, line;
    uint16_t flags;
    uint8_t op, type, source_type, space, mode, rounding, elements;
    uint8_t wide;   // a bit per operand
    uint8_t unused; // a bit per loaded element that nothing reads: the compiler widens loads over padding
    int32_t operands[OPERANDS];
    int32_t source_offset; // added to the global address of cp.async
};

// Each variable sits alone in the middle of a window, so an overrun never lands in its neighbour.
enum { WINDOW_BITS = 20, MOST_VARIABLES = 4095 };
typedef struct ptx_variable {
    uint32_t address, bytes, storage;
    uint8_t space;
    bool per_thread, sized_by_launch;
} ptx_variable;

typedef struct ptx_kernel {
    char *name;
    ptx_instruction *code;
    uint32_t *constants;
    ptx_variable *variables;
    char *image; // room for the parameters, then the module's tables
    int code_count, constant_words, variable_count, image_bytes, register_words;
    int parameter_count, parameter_bytes, shared_bytes, local_bytes, most_threads, required_block[3];
    int narrowest_shared; // the bytes of the smallest element that it may move in shared memory, at most 4
    bool has_barrier;
} ptx_kernel;

typedef struct ptx_program {
    struct ptx_program *next;
    char *text;
    ptx_kernel *kernels;
    int kernel_count, version;
} ptx_program;

typedef struct ptx_launch {
    const ptx_kernel *kernel;
    unsigned grid[3], block[3], shared_bytes;
    bool is_wrong; // its stores to global memory are spoiled, as STAND_IN_WRONG asks
    char image[];
} ptx_launch;

// Both return a driver result, and describe a failure with stand_in_report. Programs last as long as the
// process.
int load_program(const char *text, int driver_version, const ptx_program **program);
int run_launch(const ptx_launch *launch);

ptx_compute *choose_compute(const ptx_instruction *instruction);
ptx_compute *choose_short_float_compute(const ptx_instruction *instruction); // NULL for an unknown form
uint64_t atomic_result(const ptx_instruction *instruction, uint64_t old, uint64_t b, uint64_t c);

INLINED bool is_float(ptx_type type) {
    return type == F32 || type == F64;
}

INLINED bool is_signed(ptx_type type) {
    return type >= S8 && type <= S64;
}

INLINED bool is_short_float(ptx_type type) {
    return type > PRED;
}

INLINED int bits_of(ptx_type type) {
    if (type == F16 || type == BF16) return 16;
    return type == F64 ? 64 : type >= F32 ? 32 : 8 << (type & 3);
}

// Cuts a value to its type and extends it to 64 bits.
INLINED uint64_t extended(ptx_type type, uint64_t value) {
    switch (type) {
    case U8: return (uint8_t)value;
    case U16: return (uint16_t)value;
    case U32:
    case F32: return (uint32_t)value;
    case S8: return (uint64_t)(int8_t)value;
    case S16: return (uint64_t)(int16_t)value;
    case S32: return (uint64_t)(int32_t)value;
    case PRED: return value & 1;
    default: return value;
    }
}

INLINED ptx_type operand_type(ptx_op op, ptx_type type, ptx_type source_type, int index) {
    switch (op) {
    case OP_CVT:
    case OP_PACK: return index ? source_type : type;
    case OP_UNPACK: return index == 0 ? type : index == 1 ? source_type : U32;
    case OP_SETP: return index ? type : PRED;
    case OP_SELP: return index == 3 ? PRED : type;
    case OP_MUL_WIDE:
    case OP_MAD_WIDE: return index == 0 || index == 3 ? type + 1 : type;
    case OP_SHL:
    case OP_SHR:
    case OP_BFE: return index >= 2 ? U32 : type;
    case OP_BFI: return index >= 3 ? U32 : type;
    case OP_POPC:
    case OP_BFIND:
    case OP_CLZ: return index ? type : U32;
    default: return type;
    }
}

INLINED const uint32_t *lanes_of(ptx_registers registers, int32_t operand) {
    return operand < 0 ? registers.constants + ~operand : registers.words + operand;
}

INLINED uint64_t lane_value(const uint32_t *lanes, bool wide, int lane) {
    return wide ? ((const uint64_t *)lanes)[lane] : lanes[lane];
}

INLINED uint64_t read_operand(const ptx_instruction *instruction, ptx_registers registers, int index,
                              int lane) {
    return lane_value(lanes_of(registers, instruction->operands[index]), instruction->wide >> index & 1, lane);
}

INLINED void write_operand(const ptx_instruction *instruction, ptx_registers registers, int index, int lane,
                           uint64_t value) {
    uint32_t *lanes = registers.words + instruction->operands[index];
    if (instruction->wide >> index & 1)
        ((uint64_t *)lanes)[lane] = value;
    else
        lanes[lane] = (uint32_t)value;
}

INLINED float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINED uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// The value of an F16 or a BF16 in the low half of a word.
INLINED float widened(ptx_type type, uint32_t bits) {
    if (type == BF16) return float_of(bits << 16);
    uint32_t moved = (bits & 0x7fff) << 13;
    uint32_t size = (bits & 0x7c00) == 0x7c00 ? moved | 0x7f800000 : bits_of_float(float_of(moved) * 0x1p112F);
    return float_of((bits & 0x8000) << 16 | size);
}

// Removes the lowest lane from a set that is not empty.
INLINED int take_lane(uint32_t *lanes) {
    int lane = __builtin_ctz(*lanes);
    *lanes &= *lanes - 1;
    return lane;
}

#endif
