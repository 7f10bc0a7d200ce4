// What the parts of the PTX parser share. A failure reports itself and jumps out of all of them.
#ifndef VG_TESTS_SUPPORT_STAND_IN_PARSER_H
#define VG_TESTS_SUPPORT_STAND_IN_PARSER_H

#include <setjmp.h>

#include "tests/support/stand_in/ptx.h"

typedef struct token {
    const char *text;
    int length, line;
} token;

typedef enum symbol_kind { REGISTER, NUMBERED_REGISTERS, VARIABLE } symbol_kind;
typedef struct symbol {
    token name;
    symbol_kind kind;
    int place, count; // the first word of a register, or the index of a variable
    bool wide, is_predicate;
} symbol;

// A function or variable of the module, which is decoded into each kernel that uses it.
typedef struct definition {
    token name, start;
    bool is_entry, is_function;
    const ptx_kernel *user;
    int variable;
} definition;

// A label or a use of one. Each inlined call is a frame with labels of its own.
typedef struct label {
    token name, targets;
    int frame, instruction;
} label;

enum { CONSTANT_CACHE = 509 };
typedef struct parser {
    token next;
    jmp_buf failed;
    ptx_program *program;
    ptx_kernel *kernel;
    definition *definitions;
    symbol *symbols;
    label *labels, *jumps;
    int sm; // the target
    int definition_count, symbol_count, label_count, jump_count, frame, frame_count, call_depth;
    int32_t constant_cache[2][CONSTANT_CACHE];
} parser;

// tokens.c
_Noreturn void reject(parser *p, const char *format, ...) __attribute__((format(printf, 2, 3)));
token take(parser *p);
bool accept(parser *p, const char *text);
void expect(parser *p, const char *text);
void skip_line(parser *p);
void skip_braces(parser *p);
bool at_number(const parser *p);
uint64_t take_number(parser *p, ptx_type type);

// Makes room for `more` elements behind `count`, in an array that only this function has allocated.
void *grown(void *array, int count, int more, size_t element_bytes);
#define APPEND(array, count) ((array) = grown(array, count, 1, sizeof *(array)), &(array)[(count)++])

static inline bool same(token a, token b) {
    return a.length == b.length && a.text[0] == b.text[0] && !memcmp(a.text, b.text, (size_t)a.length);
}

static inline bool is(token word, const char *text) {
    return word.text[0] == text[0] && !strncmp(word.text, text, (size_t)word.length) && !text[word.length];
}

// mnemonics.c. Returns the number of operands, counting a vector or an address as one.
int decode_mnemonic(parser *p, token mnemonic, ptx_instruction *instruction);
int find_type(token dotted);
int find_space(token dotted);

// symbols.c
void declare_registers(parser *p);
void declare_variable(parser *p, bool is_kernel_parameter);
const symbol *find_symbol(const parser *p, token name, int *number);
const definition *find_definition(const parser *p, token name);
void set_constant(parser *p, ptx_instruction *instruction, int index, uint64_t value, bool wide);
void take_operand(parser *p, ptx_instruction *instruction, int index, ptx_type type);

// decode.c. Starts at the kernel's name.
void decode_kernel(parser *p);

#endif
