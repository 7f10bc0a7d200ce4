// The GGUF format.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"

enum { TYPE_F16 = 1, TYPE_Q4_K = 12, TYPE_Q6_K = 14, TYPE_I8 = 24, TYPE_I16 = 25, TYPE_BF16 = 30 };

// Makes a file from words: "4:7" is 7 in four bytes, "'name" a string with its length, "@32" pads to a multiple
// and "+8" adds zeros. "GGUF" comes first.
static file_bytes assemble(const char *words) {
    file_bytes bytes = {4, "GGUF"};
    for (const char *at = words; *(at += strspn(at, " ")); at += strcspn(at, " ")) {
        size_t length = strcspn(at, " ") - 1, count = strtoul(at + 1, NULL, 10);
        if (*at == '\'') add_number(&bytes, length, 8);
        if (*at == '\'')
            add_bytes(&bytes, at + 1, length);
        else if (*at == '@' || *at == '+')
            add_bytes(&bytes, NULL, *at == '+' ? count : (count - bytes.size % count) % count);
        else
            add_number(&bytes, strtoull(at + 2, NULL, 0), (size_t)(*at - '0'));
    }
    return bytes;
}

static vg_gguf *open_assembled(vg_context *ctx, const char *words) {
    file_bytes bytes = assemble(words);
    return vg_gguf_open(ctx, file_of_bytes(&bytes));
}

static bool save_one(const char *path, const char *name, vg_tensor tensor, const vg_gguf_options *options) {
    return vg_gguf_save(vg_context_of(tensor), path, &name, (vg_tensors){&tensor, 1}, options);
}

static vg_tensor quantized(vg_context *ctx, vg_shape shape) {
    return vg_q4k_quantize(vg_randn(ctx, VG_F32, shape));
}

static void every_type_rank_and_name_round_trips(void **state) {
    vg_context *ctx = *state;
    const char *longest = "a.name.of.sixty.three.bytes.which.is.the.most.that.ggml.accepts";
    const char *longer = "a.name.of.sixty.three.bytes.which.is.the.most.that.ggml.accepts.";
    const char *names[] = {
        "conv", "steps", "Labels", "",   "gr\xc3\xbc\xc3\x9f", longest, longer, "voxgrad.tensor.4", "q255",
        "q256", "q257",  "q432",   "row"};
    const vg_tensor tensors[] = {
        as_conv_output(vg_randn(ctx, VG_F32, VG_SHAPE(2, 3, 1, 2, 5))),
        vg_from_data(ctx, VG_I64, VG_SCALAR, &(int64_t){INT64_MAX - 1}),
        vg_randint(ctx, VG_I32, VG_SHAPE(2, 1, 2, 1, 2, 1, 2, 3), INT32_MIN, INT32_MAX),
        vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0, 3, 1, 1)),
        tensor_of(ctx, VG_F64, VG_SHAPE(3), VALUES(0.1, NAN, -INFINITY)),
        vg_randn(ctx, VG_F32, VG_SHAPE(2, 3, 4, 5)),
        quantized(ctx, VG_SHAPE(2, 3, 3, 3, 3)),
        vg_randn(ctx, VG_F32, VG_SCALAR),
        quantized(ctx, VG_SHAPE(1, 255)),
        quantized(ctx, VG_SHAPE(16, 256)),
        quantized(ctx, VG_SHAPE(17, 257)),
        quantized(ctx, VG_SHAPE(35, 16, 3, 3, 3)),
        quantized(ctx, VG_SHAPE(512))};
    test_path path = scratch_path("all.gguf");
    assert_true(vg_gguf_save(ctx, path.text, names, (vg_tensors){tensors, COUNT_OF(tensors)}, NULL));
    vg_gguf *file = vg_gguf_open(ctx, path.text); // left for the context to close
    assert_int_equal(vg_gguf_count(file), COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(vg_gguf_name(file, i), names[i]);
        assert_true(vg_gguf_has(file, names[i]));
        expect_identical(vg_gguf_read(file, names[i]), tensors[i]);
    }
    assert_null(vg_gguf_name(file, COUNT_OF(names)));
    assert_false(vg_gguf_has(file, "voxgrad.tensor.6") || vg_gguf_has(file, NULL));
    assert_null(vg_gguf_metadata(file, "voxgrad.name.voxgrad.tensor.5"));
    assert_string_equal(vg_gguf_metadata(file, "voxgrad.name.voxgrad.tensor.6"), longer);
    assert_string_equal(vg_gguf_metadata(file, "general.architecture"), "voxgrad");
    assert_int_equal(vg_gguf_metadata_value(file, "general.quantization_version").integer, 2);
}

static void a_saved_file_has_the_bytes_that_the_format_asks_for(void **state) {
    test_path path = scratch_path("bytes.gguf");
    save_one(path.text, "w", tensor_of(*state, VG_F32, VG_SHAPE(1, 1, 1, 1, 2), VALUES(1, -2)),
             &(vg_gguf_options){.metadata = (const char *[]){"general.architecture", "unet", NULL}});
    file_bytes saved = bytes_of_file(path.text);
    file_bytes expected =
        assemble("4:3 8:1 8:4 'general.architecture 4:8 'unet 'general.alignment 4:4 4:32 "
                 "'voxgrad.format_version 4:4 4:1 'voxgrad.shape.w 4:9 4:10 8:5 8:1 8:1 8:1 8:1 8:2 "
                 "'w 4:4 8:2 8:1 8:1 8:1 4:0 8:0 @32 4:0x3f800000 4:0xc0000000 @32");
    assert_int_equal(saved.size, expected.size);
    assert_memory_equal(saved.data, expected.data, saved.size);
}

static void any_alignment_and_metadata_length_reads_back_exactly(void **state) {
    vg_context *ctx = *state;
    const vg_tensor tensors[] = {vg_randn(ctx, VG_F32, VG_SHAPE(3)), quantized(ctx, VG_SHAPE(1, 256)),
                                 vg_randn(ctx, VG_F64, VG_SHAPE(5))};
    const char *names[] = {"a", "b", "c"};
    test_path path = scratch_path("aligned.gguf");
    for (int alignment = 16; alignment <= 64; alignment *= 4) {
        char text[66] = "";
        for (int length = 0; length <= alignment; text[length++] = 'x') {
            vg_gguf_save(ctx, path.text, names, (vg_tensors){tensors, 3},
                         &(vg_gguf_options){(const char *[]){"note", text, NULL}, .alignment = alignment});
            assert_int_equal(bytes_of_file(path.text).size % (size_t)alignment, 0);
            vg_gguf *file = vg_gguf_open(ctx, path.text);
            assert_string_equal(vg_gguf_metadata(file, "note"), text);
            assert_int_equal(vg_gguf_metadata_value(file, "general.alignment").integer, alignment);
            for (int i = 0; i < 3; i++) expect_identical(vg_gguf_read(file, names[i]), tensors[i]);
            vg_gguf_close(file);
        }
    }
}

static void narrow_types_are_widened_and_others_named(void **state) {
    vg_context *ctx = *state;
    char words[512];
    snprintf(
        words, sizeof words,
        "4:2 8:6 8:1 'general.alignment 4:4 4:24 'half 4:1 8:2 4:%d 8:0 'brain 4:1 8:2 4:%d 8:24 "
        "'byte 4:0 4:%d 8:48 'short 4:2 8:1 8:2 4:%d 8:72 'six 4:1 8:256 4:%d 8:96 'new 4:1 8:1 4:99 8:312 @24 "
        "2:0x3c00 2:0x8001 @24 2:0x4049 2:0xff80 @24 1:-128 @24 2:-2 2:32767 @24 +210 @24 +1",
        TYPE_F16, TYPE_BF16, TYPE_I8, TYPE_I16, TYPE_Q6_K);
    vg_gguf *file = open_assembled(ctx, words);
    expect_ok(ctx);
    vg_gguf_read(file, "six");
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "gguf_read", "\"six\" has type Q6_K");
    vg_gguf_read(file, "new");
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "\"new\" has the unknown type 99");
    vg_gguf_read(file, "missing");
    expect_error(ctx, VG_ERROR_ARGUMENT, "none of its 6 tensors is named \"missing\"");
    expect_identical(vg_gguf_read(file, "half"), tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, -0x1p-24)));
    expect_identical(vg_gguf_read(file, "brain"),
                     tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(3.140625, -INFINITY)));
    expect_identical(vg_gguf_read(file, "byte"), tensor_of(ctx, VG_I32, VG_SCALAR, VALUES(-128)));
    expect_identical(vg_gguf_read(file, "short"), tensor_of(ctx, VG_I32, VG_SHAPE(2, 1), VALUES(-2, 32767)));
}

static void the_newest_block_types_are_known_by_name_and_size(void **state) {
    vg_context *ctx = *state;
    vg_gguf_read(open_assembled(ctx, "4:3 8:1 8:0 'w 4:1 8:128 4:40 8:0 @32 +72"), "w");
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "has type NVFP4");
    open_assembled(ctx, "4:3 8:1 8:0 'w 4:1 8:256 4:41 8:0 @32 +35");
    expect_error(ctx, VG_ERROR_FORMAT, "truncated", "takes 36 bytes");
}

static const char *const every_value =
    "4:3 8:1 8:13 'u8 4:0 1:255 'i8 4:1 1:-1 'u16 4:2 2:65535 'i16 4:3 2:-2 'u32 4:4 4:-1 'i32 4:5 4:-3 "
    "'u64 4:10 8:-1 'i64 4:11 8:-9007199254740993 'f32 4:6 4:0x3f000000 'f64 4:12 8:0xc004000000000000 "
    "'bool 4:7 1:1 'text 4:8 'hello 'nested 4:9 4:9 8:3  4:3 8:2 2:7 2:-7  4:8 8:2 ' 'word  4:9 8:0 "
    "'q 4:2 8:256 8:2 4:12 8:0 @32 +288";

static void every_type_of_metadata_can_be_reached(void **state) {
    vg_gguf *file = open_assembled(*state, every_value);
    const int64_t integers[] = {255, -1, 65535, -2, UINT32_MAX, -3, -1, -9007199254740993};
    for (int i = 0; i < COUNT_OF(integers); i++) {
        vg_gguf_value value = vg_gguf_metadata_value(file, vg_gguf_metadata_key(file, i));
        assert_true(value.kind == VG_GGUF_INTEGER && value.integer == integers[i]);
    }
    expect_near(vg_gguf_metadata_value(file, "u64").number, 0x1p64, 0);
    expect_near(vg_gguf_metadata_value(file, "f32").number, 0.5, 0);
    expect_near(vg_gguf_metadata_value(file, "f64").number, -2.5, 0);
    assert_int_equal(vg_gguf_metadata_value(file, "bool").kind, VG_GGUF_BOOL);
    assert_string_equal(vg_gguf_metadata(file, "text"), "hello");
    assert_null(vg_gguf_metadata(file, "u8"));
    assert_null(vg_gguf_metadata_key(file, 13));
    vg_gguf_value nested = vg_gguf_metadata_value(file, "nested");
    assert_true(nested.kind == VG_GGUF_ARRAY && nested.length == 3);
    assert_true(vg_gguf_element(vg_gguf_element(nested, 0), 1).integer == -7);
    assert_string_equal(vg_gguf_element(vg_gguf_element(nested, 1), 0).text, "");
    assert_string_equal(vg_gguf_element(vg_gguf_element(nested, 1), 1).text, "word");
    const vg_gguf_value absent[] = {vg_gguf_element(vg_gguf_element(nested, 2), 0), vg_gguf_element(nested, -1),
                                    vg_gguf_element(vg_gguf_metadata_value(file, "text"), 0),
                                    vg_gguf_metadata_value(file, "u"), vg_gguf_metadata_value(NULL, "u8")};
    for (int i = 0; i < COUNT_OF(absent); i++) assert_int_equal(absent[i].kind, VG_GGUF_ABSENT);
}

static void a_scale_that_is_not_finite_is_a_load_error_naming_the_tensor(void **state) {
    const char *const scales[] = {"2:0x7c00 2:0", "2:0x7e00 2:0", "2:0 2:0xfc00"};
    for (int i = 0; i < COUNT_OF(scales); i++) {
        char words[128];
        snprintf(words, sizeof words, "4:3 8:1 8:0 'head.weight 4:2 8:256 8:2 4:%d 8:0 @32 +144 %s +140",
                 TYPE_Q4_K, scales[i]);
        assert_false(vg_is_valid(vg_gguf_read(open_assembled(*state, words), "head.weight")));
        expect_error(*state, VG_ERROR_FORMAT, "handmade", "tensor \"head.weight\"", "row 1", "finite");
    }
}

#define ONE_KEY "4:3 8:0 8:1 "
#define ONE_TENSOR "4:3 8:1 8:0 "
#define SHAPED(shape, tensor) "4:3 8:1 8:1 'voxgrad.shape.w " shape " 'w " tensor " 8:0 @32 +288"
#define FOUR_ARRAYS "4:9 8:1 4:9 8:1 4:9 8:1 4:9 8:1 "

static void a_malformed_header_is_refused_with_its_cause_and_takes_no_memory(void **state) {
    vg_context *ctx = *state;
    const vg_status format = VG_ERROR_FORMAT, unsupported = VG_ERROR_UNSUPPORTED;
    const struct {
        const char *words;
        vg_status status;
        const char *cause;
    } cases[] = {
        {"4:1 8:0 8:0", unsupported, "version 1"},
        {"4:4 8:0 8:0", unsupported, "version 4"},
        {"4:0x03000000 8:0 8:0", unsupported, "big-endian"},
        {"4:3 8:-1 8:0", format, "18446744073709551615 tensors"},
        {"4:3 8:0 8:1048577", format, "1048577 metadata keys"},
        {"4:3 8:1048576 8:1048576", format, "truncated"},
        {ONE_KEY "8:65536", format, "limit is 65535"},
        {ONE_KEY "8:1 1:0 4:0 1:0", format, "NUL"},
        {ONE_KEY "'k 4:13 +8", format, "\"k\" has the unknown value type 13"},
        {ONE_KEY "'k 4:9 4:13 8:0", format, "unknown value type 13"},
        {ONE_KEY "'k 4:7 1:2", format, "bool of 2"},
        {ONE_KEY "'k 4:9 4:7 8:2 1:1 1:3", format, "bool of 3"},
        {ONE_KEY "'k 4:8 8:-1", format, "ends in metadata \"k\""},
        {ONE_KEY "'k 4:9 4:10 8:0x2000000000000001 +8", format, "truncated"},
        {ONE_KEY "'k 4:9 4:8 8:10000000 +8", format, "truncated"},
        {ONE_KEY "'k 4:9 " FOUR_ARRAYS FOUR_ARRAYS FOUR_ARRAYS FOUR_ARRAYS "4:0 8:0", unsupported,
         "limit of 16"},
        {"4:3 8:0 8:2 'k 4:0 1:0 'k 4:0 1:0", format, "\"k\" is there twice"},
        {ONE_KEY "'general.alignment 4:4 4:0", format, "general.alignment is 0"},
        {ONE_KEY "'general.alignment 4:4 4:12", format, "general.alignment is 12"},
        {ONE_KEY "'general.alignment 4:11 8:-8", format, "general.alignment is -8"},
        {ONE_KEY "'general.alignment 4:8 '32", format, "not an integer"},
        {ONE_KEY "'voxgrad.format_version 4:4 4:2", unsupported, "voxgrad.format_version is 2"},
        {ONE_TENSOR "'w 4:9 +99", format, "\"w\" has 9 axes"},
        {ONE_TENSOR "'w 4:1 8:-1 4:0 8:0", format, "a size of 18446744073709551615"},
        {ONE_TENSOR "'w 4:1 8:1 4:0 8:-32 @32 +4", format, "an offset of"},
        {ONE_TENSOR "'w 4:1 8:1 4:0 8:0x7fffffffffffffe0 @32 +4", format, "truncated"},
        {ONE_TENSOR "'w 4:2 8:0x100000000 8:0x100000000 4:0 8:0 @32 +4", format, "takes over"},
        {ONE_TENSOR "'w 4:1 8:1 4:0 8:4 @32 +8", format, "no multiple of the alignment 32"},
        {ONE_TENSOR "'w 4:2 8:128 8:2 4:12 8:0 @32 +144", format, "Q4_K [2,128]"},
        {ONE_TENSOR "'w 4:1 8:256 4:14 8:0 @32 +209", format, "truncated"},
        {"4:3 8:2 8:0 'a 4:1 8:1 4:0 8:32 'b 4:1 8:9 4:0 8:0 @32 +64", format, "\"b\" and \"a\" overlap"},
        {"4:3 8:2 8:0 'a 4:0 4:0 8:0 'a 4:0 4:0 8:32 @32 +64", format, "two tensors are named \"a\""},
        {"4:3 8:1 8:1 'voxgrad.name.w 4:0 1:0 'w 4:0 4:0 8:0 @32 +4", format, "is not text"},
        {SHAPED("4:4 4:1", "4:1 8:1 4:0"), format, "is not a shape"},
        {SHAPED("4:9 4:6 8:1 4:0", "4:1 8:1 4:0"), format, "is not a shape"},
        {SHAPED("4:9 4:1 8:2 1:-1 1:-1", "4:1 8:1 4:0"), format, "is not a shape"},
        {SHAPED("4:9 4:0 8:9 +9", "4:1 8:1 4:0"), format, "is not a shape"},
        {SHAPED("4:9 4:10 8:3 8:0 8:0x100000000 8:0x100000000", "4:1 8:0 4:0"), format, "is not a shape"},
        {SHAPED("4:9 4:0 8:2 1:2 1:3", "4:1 8:5 4:0"), format, "F32 [5], which does not fit its shape [2,3]"},
        {SHAPED("4:9 4:2 8:2 2:2 2:257", "4:2 8:256 8:2 4:12"), format, "does not fit"},
        {SHAPED("4:9 4:2 8:2 2:1 2:512", "4:2 8:256 8:2 4:12"), format, "does not fit"},
        {SHAPED("4:9 4:0 8:0", "4:2 8:256 8:1 4:12"), format, "does not fit"},
    };
    int64_t used = vg_memory_statistics(ctx).used_bytes, peak = vg_memory_statistics(ctx).peak_bytes;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(open_assembled(ctx, cases[i].words));
        expect_error(ctx, cases[i].status, "gguf_open", "handmade", cases[i].cause);
    }
    assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
    assert_true(vg_memory_statistics(ctx).peak_bytes < peak + 10000);
    assert_null(vg_gguf_open(ctx, file_of_bytes(&(file_bytes){24, "GGML"})));
    expect_error(ctx, format, "not a GGUF file");
}

static void a_header_beyond_the_limit_is_refused(void **state) {
    file_bytes bytes = assemble(ONE_KEY "'k 4:8 8:200000000");
    const char *path = file_of_bytes(&bytes);
    assert_int_equal(truncate(path, 300000000), 0);
    assert_null(vg_gguf_open(*state, path));
    expect_error(*state, VG_ERROR_UNSUPPORTED, "\"k\" takes the header beyond the limit");
}

static void a_file_cut_at_any_length_is_reported_as_truncated(void **state) {
    file_bytes bytes = assemble(every_value);
    while (bytes.size-- > 0) {
        assert_null(vg_gguf_open(*state, file_of_bytes(&bytes)));
        expect_error(*state, VG_ERROR_FORMAT, "truncated");
    }
}

// The sanitizers watch the reads.
static void no_damaged_byte_makes_reading_crash_or_leak(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("whole.gguf");
    const vg_tensor tensors[] = {quantized(ctx, VG_SHAPE(2, 1, 1, 2, 3)),
                                 vg_randn(ctx, VG_F32, VG_SHAPE(2, 3))};
    vg_gguf_save(ctx, path.text, (const char *[]){"q", "\xc3\xa4"}, (vg_tensors){tensors, 2}, NULL);
    const file_bytes wholes[] = {assemble(every_value), bytes_of_file(path.text)};
    int64_t used = vg_memory_statistics(ctx).used_bytes;
    vg_rng rng = {0};
    for (int round = 0; round < sweep_size(4000, 200000); round++) {
        file_bytes bytes = wholes[round % 2];
        for (int i = 0; i <= round % 3; i++)
            bytes.data[vg_rng_int(&rng, 0, (int64_t)bytes.size - 288)] ^= 1U << vg_rng_int(&rng, 0, 8);
        vg_gguf *file = vg_gguf_open(ctx, file_of_bytes(&bytes));
        assert_true(vg_ok(ctx) == (file != NULL));
        for (int64_t i = 0; i < vg_gguf_count(file); i++) vg_release(vg_gguf_read(file, vg_gguf_name(file, i)));
        vg_gguf_close(file);
        assert_int_not_equal(vg_error(ctx), VG_ERROR_MEMORY);
        vg_clear_error(ctx);
        assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
    }
}

static void a_file_that_shrinks_is_an_error_and_keeps_its_metadata(void **state) {
    vg_context *ctx = *state;
    const vg_tensor tensors[] = {quantized(ctx, VG_SHAPE(2, 256)), vg_zeros(ctx, VG_F32, VG_SHAPE(9))};
    test_path path = scratch_path("shrinking.gguf");
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        save_one(path.text, "w", tensors[i], NULL);
        vg_gguf *file = vg_gguf_open(ctx, path.text);
        assert_int_equal(truncate(path.text, 0), 0);
        vg_gguf_read(file, "w");
        expect_error(ctx, VG_ERROR_FORMAT, "has shrunk");
        assert_string_equal(vg_gguf_metadata(file, "general.architecture"), "voxgrad");
    }
}

// Negative if the file is not mapped.
static long resident_kib(const char *name) {
    FILE *stream = fopen("/proc/self/smaps", "r");
    if (!stream) return -1;
    char line[2048];
    while (fgets(line, sizeof line, stream) && !strstr(line, name)) continue;
    long kib = -1;
    while (kib < 0 && fgets(line, sizeof line, stream))
        if (strncmp(line, "Rss:", 4) == 0) kib = strtol(line + 4, NULL, 10);
    fclose(stream);
    return kib;
}

static void large_tensors_round_trip_and_leave_no_pages_resident(void **state) {
    vg_context *ctx = *state;
    vg_shape shape = VG_SHAPE(2500, 1024);
    int64_t bytes = vg_q4k_bytes(shape);
    void *blocks = malloc((size_t)bytes);
    vg_read(vg_randint(ctx, VG_U8, VG_SHAPE(bytes), 0, 124), VG_U8, blocks,
            bytes); // 124 would start an infinity
    const vg_tensor tensors[] = {vg_q4k_from_blocks(ctx, shape, blocks, bytes),
                                 vg_rand(ctx, VG_F32, shape, 0, 1)};
    free(blocks);
    const char *names[] = {"packed", "plain"};
    test_path path = scratch_path("large.gguf");
    vg_gguf_save(ctx, path.text, names, (vg_tensors){tensors, 2}, NULL);
    vg_gguf *file = vg_gguf_open(ctx, path.text);
    for (int i = 0; i < 2; i++) {
        expect_identical(vg_gguf_read(file, names[i]), tensors[i]);
        assert_int_equal(resident_kib("/large.gguf"), 0);
    }
    vg_gguf_close(file);
    assert_true(resident_kib("/large.gguf") < 0);
}

static void a_save_with_bad_arguments_leaves_the_old_file(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_full(ctx, VG_F32, VG_SCALAR, 1), y = vg_full(ctx, VG_F32, VG_SCALAR, 2);
    test_path path = scratch_path("kept.gguf");
    save_one(path.text, "x", x, NULL);
    const struct {
        vg_gguf_options options;
        const char *cause;
    } cases[] = {{{.alignment = VG_ZERO}, "but is 0"},
                 {{.alignment = 4}, "but is 4"},
                 {{.alignment = 24}, "but is 24"},
                 {{.alignment = 1 << 22}, "power of two from 8"},
                 {{.metadata = (const char *[]){"general.alignment", "8", NULL}}, "reserved"},
                 {{.metadata = (const char *[]){"voxgrad.shape.x", "8", NULL}}, "reserved"},
                 {{.metadata = (const char *[]){"\xc3\xa4", "", NULL}}, "ASCII"},
                 {{.metadata = (const char *[]){"k", "1", "k", "2", NULL}}, "given twice"},
                 {{.reserved = {1}}, "reserved"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_false(save_one(path.text, "x", y, &cases[i].options));
        expect_error(ctx, VG_ERROR_ARGUMENT, "gguf_save", cases[i].cause);
    }
    save_one(path.text, "mask", vg_zeros(ctx, VG_U8, VG_SCALAR), NULL);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "\"mask\" is u8");
    vg_gguf_save(ctx, path.text, (const char *[]){"x", "x"}, (vg_tensors){(vg_tensor[]){y, y}, 2}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"x\" is given twice");
    assert_false(vg_gguf_save(NULL, path.text, NULL, (vg_tensors){0}, NULL));
    assert_false(vg_is_valid(vg_gguf_read(vg_gguf_open(NULL, path.text), "x")));
    expect_identical(vg_gguf_read(vg_gguf_open(ctx, path.text), "x"), x);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_type_rank_and_name_round_trips),
        CONTEXT_TEST(a_saved_file_has_the_bytes_that_the_format_asks_for),
        CONTEXT_TEST(any_alignment_and_metadata_length_reads_back_exactly),
        CONTEXT_TEST(narrow_types_are_widened_and_others_named),
        CONTEXT_TEST(the_newest_block_types_are_known_by_name_and_size),
        CONTEXT_TEST(every_type_of_metadata_can_be_reached),
        CONTEXT_TEST(a_scale_that_is_not_finite_is_a_load_error_naming_the_tensor),
        CONTEXT_TEST(a_malformed_header_is_refused_with_its_cause_and_takes_no_memory),
        CONTEXT_TEST(a_header_beyond_the_limit_is_refused),
        CONTEXT_TEST(a_file_cut_at_any_length_is_reported_as_truncated),
        CONTEXT_TEST(no_damaged_byte_makes_reading_crash_or_leak),
        CONTEXT_TEST(a_file_that_shrinks_is_an_error_and_keeps_its_metadata),
        CONTEXT_TEST(large_tensors_round_trip_and_leave_no_pages_resident),
        CONTEXT_TEST(a_save_with_bad_arguments_leaves_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
