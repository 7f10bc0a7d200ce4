// Runs CuTe's products (witness.cu) on the stand-in, and shows that they would catch a wrong fragment layout.
// The argument is their PTX, which the script `witness` makes.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/stand_in/fixture.h"
#include "tests/support/stand_in/layout_errors.h"

enum { SIDE = 16, DEPTH = 32, ELEMENTS = SIDE * DEPTH };
typedef enum element_type { BF16, F16, TF32 } element_type;

typedef struct product {
    const char *kernel;
    element_type type;
    bool is_transposed[2];
} product;

static const product products[] = {
    {"bf16_plain_plain", BF16, {false, false}}, {"bf16_x4_plain", BF16, {false, false}},
    {"bf16_plain_x2", BF16, {false, false}},    {"bf16_x4trans_x1", BF16, {true, false}},
    {"bf16_x4_x2trans", BF16, {false, true}},   {"f16_plain_plain", F16, {false, false}},
    {"tf32_plain_plain", TF32, {false, false}}, {"tf32_x4_x2", TF32, {false, false}},
};

static char ptx[1 << 20];

// Whole numbers of at most 127 in size, which every type holds, with no symmetry that a wrong layout could hide
// in.
static float element(int operand, int row, int k) {
    uint32_t mixed = (uint32_t)(operand * ELEMENTS + row * DEPTH + k + 1) * 0x9e3779b1U;
    return (float)((int)((mixed ^ mixed >> 15) * 0x85ebca6bU >> 8) % 255 - 127);
}

static vg_cu_address upload_operand(product p, int operand) {
    uint32_t words[ELEMENTS];
    uint16_t halves[ELEMENTS];
    for (int index = 0; index < ELEMENTS; index++) {
        float value = p.is_transposed[operand] ? element(operand, index % SIDE, index / SIDE)
                                               : element(operand, index / DEPTH, index % DEPTH);
        // Scaling moves the exponent from the bias of f32 to that of f16.
        if (p.type == F16) value *= 0x1p-112F;
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        words[index] = bits;
        halves[index] = (uint16_t)(p.type == F16 ? (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff) : bits >> 16);
    }
    return p.type == TF32 ? upload(words, sizeof words) : upload(halves, sizeof halves);
}

// Returns where the result will be.
static vg_cu_address start(product p) {
    vg_cu_module module = NULL;
    vg_cu_address arguments[] = {upload_operand(p, 0), upload_operand(p, 1),
                                 upload(NULL, sizeof(float[SIDE][SIDE]))};
    expect_success(cuModuleLoadDataEx(&module, ptx, 0, NULL, NULL));
    expect_success(launch(module, p.kernel, (launch_shape){{1, 1, 1}, 32, 0}, arguments, sizeof arguments));
    return arguments[2];
}

static int wrong_sums(product p) {
    float sums[SIDE][SIDE];
    download(sums, start(p), sizeof sums);
    int wrong = 0;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) {
            float expected = 0;
            for (int k = 0; k < DEPTH; k++) expected += element(0, row, k) * element(1, column, k);
            wrong += sums[row][column] != expected;
        }
    return wrong;
}

static void every_product_is_exact(void **state) {
    (void)state;
    for (int index = 0; index < COUNT_OF(products); index++) {
        int64_t before = stand_in_control.counters().mma_instructions;
        if (wrong_sums(products[index])) fail_msg("%s is wrong", products[index].kernel);
        assert_int_equal(stand_in_control.counters().mma_instructions - before,
                         products[index].type == TF32 ? 8 : 4);
    }
}

static void every_planted_layout_error_spoils_a_product(void **state) {
    (void)state;
    for (int error = 1; error <= LAYOUT_ERROR_COUNT; error++) {
        plant_layout_error(error);
        int spoiled = 0;
        for (int index = 0; index < COUNT_OF(products); index++) spoiled += wrong_sums(products[index]) > 0;
        plant_layout_error(NO_LAYOUT_ERROR);
        // The last number is no error, and shows that the code that plants them is otherwise right.
        if ((spoiled > 0) != (error < LAYOUT_ERROR_COUNT))
            fail_msg("number %d spoils %d products", error, spoiled);
        if (spoiled)
            print_message("layout error %d spoils %d of %d products\n", error, spoiled, COUNT_OF(products));
    }
}

static void a_copy_that_is_read_before_its_wait_is_caught(void **state) {
    (void)state;
    start((product){"reads_before_its_wait", BF16, {false, false}});
    expect_fault(cuStreamSynchronize(test_stream), VG_CU_ERROR_LAUNCH_FAILED, "copy in flight: read");
}

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    size_t bytes = file ? fread(ptx, 1, sizeof ptx, file) : 0;
    if (file) fclose(file);
    if (!bytes || bytes == sizeof ptx) {
        fputs("usage: test_witness witness.ptx, of less than 1 MiB\n", stderr);
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(every_product_is_exact),
        DEVICE_TEST(every_planted_layout_error_spoils_a_product),
        DEVICE_TEST(a_copy_that_is_read_before_its_wait_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
