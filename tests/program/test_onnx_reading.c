// The forms that an ONNX file may take, and what the reader says of those that it cannot take.
#include <sys/stat.h>
#include <unistd.h>

#include "tests/program/importing.h"

static void write_bytes(const char *name, const void *data, size_t size) {
    FILE *file = fopen(scratch_path(name).text, "wb");
    assert_true(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

// The values of the tensor "t" in the given line, as the model gives them out.
static vg_tensor tensor_in(vg_context *ctx, const char *line) {
    char text[512];
    snprintf(text, sizeof text, "in x f32 .; %s; y = Cast t to:11; out y;", line);
    return vg_forward(import(ctx, text), vg_zeros(ctx, VG_F32, VG_SCALAR));
}

static void tensors_are_read_in_every_type_as_bytes_and_as_lists(void **state) {
    static const struct {
        const char *type, *stored;
        double values[2];
    } kinds[] = {{"f32", "1.5,-2", {1.5, -2}},        {"f64", "0.1,-3", {0.1, -3}},
                 {"f16", "0x3E00,0xC000", {1.5, -2}}, {"16", "0x3FC0,0xC000", {1.5, -2}},
                 {"u8", "200,3", {200, 3}},           {"i8", "-100,3", {-100, 3}},
                 {"i16", "-300,7", {-300, 7}},        {"u16", "60000,7", {6e4, 7}},
                 {"i32", "-70000,1", {-7e4, 1}},      {"bool", "1,0", {1, 0}},
                 {"i64", "-5000000000,1", {-5e9, 1}}};
    for (int i = 0; i < 2 * COUNT_OF(kinds); i++) {
        char line[128];
        snprintf(line, sizeof line, "%s t %s 2 %s", i % 2 ? "list" : "w", kinds[i / 2].type,
                 kinds[i / 2].stored);
        expect_values(tensor_in(*state, line), 0, kinds[i / 2].values, 2);
    }
}

static void the_ports_and_the_metadata_are_those_of_the_file(void **state) {
    vg_context *ctx = *state;
    // Older files list their weights among the inputs.
    vg_module *model =
        import(ctx, "in image f16 ?,2,?; in bias f32 1; in mask bool; w bias f32 1; meta author me;"
                    "y = Add image bias; z = Not mask; out y f32 ?,2,?; out z;");
    assert_true(vg_module_is_imported(model) && vg_module_input_count(model) == 2 &&
                vg_module_output_count(model) == 2);
    vg_onnx_port image = vg_onnx_input(model, 0), mask = vg_onnx_input(model, 1);
    assert_string_equal(image.name, "image");
    assert_true(image.dtype == VG_F32 && vg_shape_equal(image.shape, VG_SHAPE(-1, 2, -1)));
    assert_true(mask.dtype == VG_U8 && mask.shape.rank == -1);
    assert_string_equal(vg_onnx_output(model, 1).name, "z");
    assert_null(vg_onnx_output(model, 2).name);
    assert_string_equal(vg_onnx_metadata(model, "author"), "me");
    assert_null(vg_onnx_metadata(model, "licence"));

    vg_module *other = vg_relu_layer(ctx);
    assert_true(!vg_module_is_imported(other) && !vg_onnx_input(other, 0).name &&
                !vg_onnx_metadata(NULL, "author"));
}

static void all_unsupported_operators_are_named_in_one_message(void **state) {
    vg_context *ctx = *state;
    assert_null(import(ctx,
                       "in x f32 1; a = LSTM x; b = Relu a; c = com.microsoft/Gelu b; d = LSTM c; e = If d;"
                       "y = voxgrad/Silu e; out y;"));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "model.onnx",
                 "not supported: LSTM, com.microsoft.Gelu, If, voxgrad.Silu");
    int listed = 0;
    for (const char *name; (name = vg_onnx_operator(listed)); listed++) assert_null(strchr(name, '.'));
    assert_true(listed > 100);
}

static void a_graph_that_cannot_mean_anything_is_refused_by_its_fault(void **state) {
    static const struct {
        const char *text;
        vg_status status;
        const char *part;
    } faults[] = {
        {"opset 9; in x f32 1; y = Relu x; out y", VG_ERROR_UNSUPPORTED, "opset 9, but 11 to 26"},
        {"opset 99; in x f32 1; y = Relu x; out y", VG_ERROR_UNSUPPORTED, "opset 99"},
        {"in x f32 1; y = Relu z; z = Relu x; out y", VG_ERROR_FORMAT, "uses \"z\" before"},
        {"in x f32 1; x = Relu x; out x", VG_ERROR_FORMAT, "stands for two values"},
        {"in x f32 1; y = Relu x", VG_ERROR_FORMAT, "no output"},
        {"w t f32 1; out t", VG_ERROR_UNSUPPORTED, "no input"},
        {"in x str 1; y = Identity x; out y", VG_ERROR_UNSUPPORTED, "\"x\" is no tensor of integers or floats"},
        {"in x f32 1; y = Relu x slope~2; out y", VG_ERROR_UNSUPPORTED,
         "node \"y\": Relu: attribute \"slope\""},
        {"in x f32 1; y = Add x _; out y", VG_ERROR_FORMAT, "input 1 is missing"},
        {"in x f32 1; y = Relu x x; out y", VG_ERROR_FORMAT, "2 inputs, but takes at most 1"},
        {"in x f32 1; y,z = Relu x; out y", VG_ERROR_UNSUPPORTED, "output 1"},
        {"in x f32 1; y = Cast x to:5; out y", VG_ERROR_UNSUPPORTED, "cast to ONNX type 5"},
        {"in x f32 1; y = Constant; out y", VG_ERROR_FORMAT, "needs one attribute"},
        {"in x f32 1; w t 14 1; out t", VG_ERROR_UNSUPPORTED, "\"t\" is of ONNX type 14"},
        {"in x f32 1; w t f32 1,1,1,1,1,1,1,1,1; out t", VG_ERROR_UNSUPPORTED, "more than 8 axes"},
        {"in x f32 1; w t f32 -2; out t", VG_ERROR_SHAPE, "\"t\""},
        {"in x f32 1; w t f32 1000000,1000000; out t", VG_ERROR_FORMAT,
         "needs 4000000000000 bytes, but has 32768"},
        {"in x f32 1; list t f32 1000000,1000000; out t", VG_ERROR_FORMAT, "values, but has 8192"},
        {"in x i64 1; a = Div %1 %0; y = Add x a; out y", VG_ERROR_ARGUMENT, "divided by 0"},
    };
    vg_context *ctx = *state;
    for (int i = 0; i < COUNT_OF(faults); i++) {
        assert_null(import(ctx, faults[i].text));
        expect_error(ctx, faults[i].status, "onnx_load", faults[i].part);
    }
}

static void every_truncation_of_a_file_is_an_error(void **state) {
    vg_context *ctx = *state;
    const proto *whole = onnx_bytes("in x f32 1,2; w t f32 2; y = Add x t; out y");
    for (size_t size = 0; size < whole->size; size++) {
        write_bytes("cut.onnx", whole->data, size);
        assert_null(vg_onnx_load(ctx, scratch_path("cut.onnx").text, NULL));
        expect_error(ctx, VG_ERROR_FORMAT, "cut.onnx", "truncated");
    }
}

static void other_kinds_of_file_are_named(void **state) {
    static const char *const files[][2] = {{"PK\3\4 and so on", "torch.onnx.export"},
                                           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
                                           {"GGUF", "GGUF, not ONNX"},
                                           {"<!DOCTYPE html>", "not ONNX"}};
    vg_context *ctx = *state;
    for (int i = 0; i < COUNT_OF(files); i++) {
        write_bytes("other.onnx", files[i][0], strlen(files[i][0]));
        assert_null(vg_onnx_load(ctx, scratch_path("other.onnx").text, NULL));
        expect_error(ctx, VG_ERROR_FORMAT, files[i][1]);
    }
    assert_int_equal(truncate(scratch_path("other.onnx").text, (off_t)3 << 30), 0);
    assert_null(vg_onnx_load(ctx, scratch_path("other.onnx").text, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "ends at 2 GiB");
    assert_int_equal(unlink(scratch_path("other.onnx").text), 0);
}

static void external_data_come_from_beside_the_file_and_nowhere_else(void **state) {
    vg_context *ctx = *state;
    const float stored[] = {1, 2, 3, 4};
    assert_int_equal(mkdir(scratch_path("inner").text, 0700), 0);
    write_bytes("data.bin", stored, sizeof stored);
    write_bytes("inner/data.bin", stored, sizeof stored);
    assert_int_equal(symlink("data.bin", scratch_path("near").text), 0);
    assert_int_equal(symlink("inner/data.bin", scratch_path("far").text), 0);
    expect_values(tensor_in(ctx, "ext t f32 2 data.bin 8"), 0, VALUES(3, 4));
    expect_values(tensor_in(ctx, "ext t f32 2 ./near"), 0, VALUES(1, 2));

    char absolute[1100];
    snprintf(absolute, sizeof absolute, "ext t f32 2 %s", scratch_path("data.bin").text);
    const char *const elsewhere[] = {"ext t f32 2 inner/data.bin",
                                     "ext t f32 2 inner/../data.bin",
                                     "ext t f32 2 far",
                                     "ext t f32 2 ..",
                                     "ext t f32 2",
                                     absolute};
    for (int i = 0; i < COUNT_OF(elsewhere); i++) {
        tensor_in(ctx, elsewhere[i]);
        expect_error(ctx, VG_ERROR_FORMAT, "must be a file beside the model");
    }
    tensor_in(ctx, "ext t f32 2 gone.bin");
    expect_error(ctx, VG_ERROR_IO, "\"gone.bin\", which must lie beside it");
    tensor_in(ctx, "ext t f32 2 data.bin 12");
    expect_error(ctx, VG_ERROR_FORMAT, "data.bin", "truncated", "from byte 12");
    tensor_in(ctx, "ext t f32 2 data.bin -4");
    expect_error(ctx, VG_ERROR_FORMAT, "offset \"-4\"");
    tensor_in(ctx, "ext t f32 4 data.bin; ext u f32 4 data.bin");
    expect_error(ctx, VG_ERROR_FORMAT, "overlap");

    // A cache of downloads links both the model and its data to another folder.
    assert_true(write_onnx(scratch_path("inner/blob").text, "in x f32 .; ext t f32 2 far; y = Add x t; out y"));
    assert_int_equal(symlink("inner/blob", scratch_path("linked.onnx").text), 0);
    vg_module *linked = vg_onnx_load(ctx, scratch_path("linked.onnx").text, NULL);
    expect_values(vg_forward(linked, vg_zeros(ctx, VG_F32, VG_SCALAR)), 0, VALUES(1, 2));
}

static void loading_computes_no_large_constant(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .memory_limit = 8 << 20});
    vg_module *model = import(ctx, "in x f32 .; a = ConstantOfShape #100000,100000; y = Add x a; out y");
    expect_ok(ctx);
    vg_forward(model, vg_zeros(ctx, VG_F32, VG_SCALAR));
    expect_error(ctx, VG_ERROR_MEMORY, "node \"a\": ConstantOfShape");
    vg_context_destroy(ctx);
}

static void names_that_cannot_be_paths_get_underscores(void **state) {
    vg_context *ctx = *state;
    vg_module *model =
        import(ctx, "in x f32 1; w a.weight f32 1 2; w a.weight.bias f32 1 3; w b..weight f32 1 5;"
                    "w c|*.bias f32 1 7; w voxgrad.bias f32 1 11; w a_weight_bias f32 1 13;"
                    "y = Sum x a.weight a.weight.bias b..weight c|*.bias voxgrad.bias a_weight_bias; out y");
    static const char *const paths[] = {"a.weight", "b__weight", "c__.bias", "voxgrad_bias", "a_weight_bias"};
    static const double values[] = {2, 5, 7, 11, 13};
    for (int i = 0; i < COUNT_OF(paths); i++) expect_values(vg_parameter(model, paths[i]), 0, &values[i], 1);
    assert_int_equal(vg_parameters(model).count, 6);
    vg_module_save(model, scratch_path("odd.safetensors").text, NULL);
    model = vg_imported_module_load(ctx, scratch_path("odd.safetensors").text);
    expect_values(vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(1))), 0, VALUES(41));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(tensors_are_read_in_every_type_as_bytes_and_as_lists),
        CONTEXT_TEST(the_ports_and_the_metadata_are_those_of_the_file),
        CONTEXT_TEST(all_unsupported_operators_are_named_in_one_message),
        CONTEXT_TEST(a_graph_that_cannot_mean_anything_is_refused_by_its_fault),
        CONTEXT_TEST(every_truncation_of_a_file_is_an_error),
        CONTEXT_TEST(other_kinds_of_file_are_named),
        CONTEXT_TEST(external_data_come_from_beside_the_file_and_nowhere_else),
        cmocka_unit_test(loading_computes_no_large_constant),
        CONTEXT_TEST(names_that_cannot_be_paths_get_underscores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
