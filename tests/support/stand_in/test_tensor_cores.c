// Known answers, planted faults and known costs for the instructions of tensor-core kernels. Needs no toolkit.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/stand_in/fixture.h"
#include "tests/support/stand_in/layout_errors.h"

enum { THREADS = 64, WORDS = 1024, TILE_BYTES = 4 * WORDS };
enum { ILLEGAL = VG_CU_ERROR_ILLEGAL_ADDRESS, MISALIGNED = VG_CU_ERROR_MISALIGNED_ADDRESS };
enum { FAILED = VG_CU_ERROR_LAUNCH_FAILED };

// Each thread finds its index in %r0, and its 16 bytes of `in`, `out` and `tile` at %rd1, %rd2 and %r1.
static const char frame[] =
    ".version 8.0\n.target sm_%d\n.address_size 64\n.extern .shared .align 128 .b8 tile[];\n"
    ".visible .entry planted(.param .align 16 .b8 arguments[16]) {\n"
    ".reg .pred %%p<4>; .reg .b16 %%h<4>; .reg .b32 %%r<16>; .reg .b64 %%rd<8>;\n"
    "mov.u32 %%r0, %%tid.x; mul.wide.u32 %%rd0, %%r0, 16; mad.lo.s32 %%r1, %%r0, 16, tile;\n"
    "ld.param.v2.u64 {%%rd1, %%rd2}, [arguments]; add.s64 %%rd1, %%rd1, %%rd0; add.s64 %%rd2, %%rd2, %%rd0;\n"
    "%s\nret; }\n";

static int load(vg_cu_module *module, int sm, const char *body) {
    char text[2048];
    snprintf(text, sizeof text, frame, sm, body);
    return cuModuleLoadDataEx(module, text, 0, NULL, NULL);
}

// The input's 16-bit halves count up from 0, unless it is given. The output starts as zeros.
static int run(const char *body, launch_shape shape, const uint32_t *in, uint32_t *out) {
    uint32_t counting[WORDS];
    for (uint32_t index = 0; index < WORDS; index++) counting[index] = (2 * index + 1) << 16 | 2 * index;
    vg_cu_module module = NULL;
    vg_cu_function function = NULL;
    vg_cu_address arguments[] = {upload(in ? in : counting, TILE_BYTES),
                                 upload((uint32_t[WORDS]){0}, TILE_BYTES)};
    expect_success(load(&module, 80, body));
    expect_success(cuModuleGetFunction(&function, module, "planted"));
    expect_success(cuFuncSetAttribute(function, VG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      (int)shape.shared_bytes));
    expect_success(launch(module, "planted", shape, arguments, sizeof arguments));
    int result = cuStreamSynchronize(test_stream);
    if (!result && out) download(out, arguments[1], TILE_BYTES);
    return result;
}

static const launch_shape one_warp = {{1, 1, 1}, 32, TILE_BYTES}, two_warps = {{1, 1, 1}, THREADS, TILE_BYTES};

static void reopen(void) {
    expect_success(close_device(NULL));
    expect_success(open_device(NULL));
}

#define FOUR "{%r2, %r3, %r4, %r5}"
#define COPY "cp.async.cg.shared.global [%r1], [%rd1], 16;"
#define COPY_NEXT "cp.async.cg.shared.global.L2::128B [%r1+1024], [%rd1+1024], 16;"
#define COMMIT "cp.async.commit_group;"
#define WAIT(spared) "cp.async.wait_group " #spared ";"
#define WAIT_ALL "cp.async.wait_all;"
#define BARRIER "bar.sync 0;"
#define STAGE COPY WAIT_ALL BARRIER
#define READ(place) "ld.shared.u32 %r2, [" place "];"
#define WRITE "st.shared.v4.u32 [%r1], {%r0, %r0, %r0, %r0};"
#define BELOW(count) "setp.lt.u32 %p0, %r0, " #count ";"
#define LDMATRIX(place) "ldmatrix.sync.aligned.m8n8.x4.shared.b16 " FOUR ", [" place "];"
#define MMA(shape, type) "mma.sync.aligned." #shape ".row.col.f32." #type "." #type ".f32 "
#define ANY_MMA MMA(m16n8k16, bf16) FOUR ", {%r0, %r0, %r0, %r0}, {%r0, %r0}, {0.0, 0.0, 0.0, 0.0};"
#define TICKET "sub.s64 %rd3, %rd2, %rd0; atom.global.inc.u32 %r3, [%rd3+2048], 9;"
#define BY_BLOCK "mov.u32 %r2, %ctaid.x; setp.eq.u32 %p0, %r2, 0; @%p0 st.global.u32 [%rd2], 1;"

// clang-format off
static const struct { const char *report; int result; const char *faulty, *twin; } plants[] = {
    {"copy in flight: read of shared byte 0 before thread 0", FAILED, COPY COMMIT READ("%r1"), COPY COMMIT WAIT(0) READ("%r1")},
    {"copy in flight: read", FAILED, COPY WAIT(0) READ("%r1"), COPY WAIT_ALL READ("%r1")},
    {"copy in flight: read", FAILED, COPY COMMIT BARRIER LDMATRIX("%r1"), STAGE LDMATRIX("%r1")},
    {"copy in flight: read of shared byte 1024", FAILED, COPY COMMIT COPY_NEXT COMMIT WAIT(1) READ("%r1+1024"),
     COPY COMMIT COPY_NEXT COMMIT WAIT(1) READ("%r1")},
    {"copy in flight: read", FAILED, COPY COMMIT WAIT(1) READ("%r1"), COPY COMMIT COMMIT WAIT(1) READ("%r1")},
    {"thread (5,0,0): copy in flight", FAILED, COPY BELOW(5) "@%p0 " WAIT_ALL READ("%r1"),
     COPY BELOW(5) "@%p0 " WAIT_ALL "@%p0 " READ("%r1")},
    {"copy in flight: write", FAILED, COPY WRITE, COPY WAIT_ALL WRITE},
    {"copy in flight: copy", FAILED, COPY COPY, COPY WAIT_ALL COPY},
    {"copy in flight: read", FAILED, "cp.async.ca.shared.global [%r1+4], [%rd1], 4;" READ("%r1+4"),
     WRITE "cp.async.ca.shared.global [%r1+4], [%rd1], 4;" READ("%r1+8")},
    {"race: read of byte 0, which thread 0 wrote", FAILED, COPY BARRIER WAIT_ALL READ("tile"), STAGE READ("tile")},
    {"race: read of byte 0, which thread 0 wrote", FAILED, COPY WAIT_ALL LDMATRIX("%r1"),
     COPY WAIT_ALL "bar.warp.sync -1;" LDMATRIX("%r1")},
    {"race: copy", FAILED, STAGE LDMATRIX("%r1") COPY, STAGE LDMATRIX("%r1") BARRIER COPY},
    {"race: write", FAILED, STAGE LDMATRIX("%r1") "st.shared.u16 [%r1+2], 1;",
     STAGE LDMATRIX("%r1") BARRIER "st.shared.u16 [%r1+2], 1;" BARRIER LDMATRIX("%r1")},
    {"race: write", FAILED, STAGE READ("tile+4") WRITE, STAGE READ("%r1+4") WRITE},
    {"uninitialised shared read of byte 1024", FAILED, STAGE LDMATRIX("%r1+16"), STAGE LDMATRIX("%r1")},
    {"uninitialised shared read of byte 14", FAILED,
     "st.shared.u64 [%r1], 0; st.shared.u32 [%r1+8], 0; st.shared.u16 [%r1+12], 0;" BARRIER LDMATRIX("%r1"),
     "st.shared.u64 [%r1], 0; st.shared.u32 [%r1+8], 0; st.shared.u32 [%r1+12], 0;" BARRIER LDMATRIX("%r1")},
    {"out-of-bounds shared read", ILLEGAL, STAGE LDMATRIX("%r1+-16"),
     STAGE "and.b32 %r2, %r0, 16; mad.lo.s32 %r1, %r2, 4096, %r1; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];"},
    {"misaligned shared read of 16", MISALIGNED, STAGE LDMATRIX("tile+8"), STAGE LDMATRIX("tile+16")},
    {"out-of-bounds shared copy", ILLEGAL, "cp.async.cg.shared.global [%r1+3088], [%rd1], 16, 0;",
     "cp.async.cg.shared.global [%r1+3072], [%rd1], 16, 0;"},
    {"global copy: out-of-bounds", ILLEGAL, "cp.async.cg.shared.global [%r1], [%rd1+4096], 16, 1;",
     "cp.async.cg.shared.global [%r1], [%rd1+4097], 16, 0;"},
    {"misaligned global copy of 16", MISALIGNED, "cp.async.ca.shared.global [%r1], [%rd1+8], 16;",
     "cp.async.ca.shared.global [%r1], [%rd1+8], 8;"},
    {"of 8 bytes cannot read 9", VG_CU_ERROR_ILLEGAL_INSTRUCTION, "cp.async.ca.shared.global [%r1], [%rd1], 8, 9;",
     "cp.async.ca.shared.global [%r1], [%rd1], 8, 8;"},
    {"global-memory race: copy", FAILED, "st.global.u32 [%rd1+28], 0;" COPY, "st.global.u32 [%rd1+28], 0;" BARRIER COPY},
    {"divergent mma or ldmatrix: only lanes 0x000000ff", FAILED, BELOW(40) "@%p0 " ANY_MMA,
     BELOW(40) "@%p0 bra late; back: " ANY_MMA "ret; late: bra back;"},
    {"divergent mma or ldmatrix", FAILED, STAGE BELOW(8) "@%p0 " LDMATRIX("%r1"), STAGE BELOW(32) "@%p0 " LDMATRIX("%r1")},
};

// Each leaves its answer in %r2, as thread 5 sees it. Its 16 bytes of the input are the halves 40 to 47.
static const struct { const char *code; uint32_t answer; } known[] = {
    {"cvt.rn.bf16x2.f32 %r2, 0f3F808000, 0fBF818000;", 0x3f80bf82},
    {"cvt.rn.bf16x2.f32 %r2, 0f7F800001, 0f7F7FFFFF;", 0x7fff7f80},
    {"cvt.rn.relu.bf16x2.f32 %r2, 0f3F808001, -2.0;", 0x3f810000},
    {"cvt.rz.bf16x2.f32 %r2, 0f7F7FFFFF, 0f8001FFFF;", 0x7f7f8001},
    {"cvt.rn.bf16.f32 %h0, 0f40497FFF; cvt.u32.u16 %r2, %h0;", 0x4049},
    {"mov.b16 %h0, 0xc049; cvt.f32.bf16 %r2, %h0;", 0xc0490000},
    {"cvt.rna.tf32.f32 %r2, 0fBF801000;", 0xbf802000},
    {"cvt.rna.tf32.f32 %r2, 0f3F800FFF;", 0x3f800000},
    {"cvt.rna.tf32.f32 %r2, 0f7F800001;", 0x7fffe000},
    {"cvt.rn.f16x2.f32 %r2, 65519.0, 65520.0;", 0x7bff7c00},
    {"cvt.rn.f16x2.f32 %r2, 0f33000000, 0fB3C00000;", 0x00008002},
    {"cvt.rn.f16.f32 %h0, 0.1; cvt.u32.u16 %r2, %h0;", 0x2e66},
    {"mov.b16 %h0, 0x8001; cvt.f32.f16 %r2, %h0;", 0xb3800000},
    {"mov.b16 %h0, 0x7c00; cvt.f32.f16 %r2, %h0;", 0x7f800000},
    {"fma.rn.bf16x2 %r2, 0x40003fc0, 0x40403f81, 0x3f808001;", 0x40e03fc1},
    {"add.f16x2 %r2, 0x3c004000, 0x3c00c400;", 0x4000c000},
    {"max.bf16x2 %r2, 0x7fc0bf80, 0x3f800000;", 0x3f800000},
    {"max.NaN.f32 %r2, 1.0, 0fFFC00000;", 0x7fffffff},
    {"max.NaN.f32 %r2, 1.0, -2.0;", 0x3f800000},
    {"min.NaN.f32 %r2, 0f7FC00000, 1.0;", 0x7fffffff},
    {"min.NaN.f32 %r2, 1.0, -2.0;", 0xc0000000},
    {"atom.global.inc.u32 %r2, [%rd2], 1; ld.global.u32 %r2, [%rd2];", 1},
    {"atom.global.inc.u32 %r2, [%rd2], 1; red.global.inc.u32 [%rd2], 1; ld.global.cg.u32 %r2, [%rd2];", 0},
    {"red.global.dec.u32 [%rd2], 7; red.global.dec.u32 [%rd2], 7; ld.global.u32 %r2, [%rd2];", 6},
    {"ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%r5, %r4, %r3, %r2}, [%rd1];", 0x002f002e},
    {"mov.u32 %r2, 3; prefetch.global.L2 [%rd1+8192];", 3},
    {COPY WAIT_ALL READ("%r1+12"), 0x002f002e},
    {WRITE "cp.async.cg.shared.global [%r1], [%rd1], 16, 5;" WAIT_ALL READ("%r1+4"), 0x0000002a},
    {WRITE "cp.async.cg.shared.global [%r1], [0], 16, 0;" WAIT_ALL READ("%r1"), 0},
    {WRITE BELOW(6) "cp.async.ca.shared::cta.global [%r1], [%rd1], 4, %p0;" WAIT_ALL READ("%r1"), 0},
    {BELOW(5) "cp.async.ca.shared.global [%r1], [%rd1], 4, %p0;" WAIT_ALL READ("%r1"), 0x00290028},
    {COPY "st.global.u32 [%rd1], 77;" WAIT_ALL READ("%r1"), 77},
    {"mov.u32 %r2, 0xffffffff;" MMA(m16n8k8, tf32) FOUR ", {0x3f801fff, 0x3f801fff, 0x3f801fff, 0x3f801fff},"
     "{0x3f803fff, 0x3f803fff}, {0.5, 0.0, 0.0, 0.0};", 0x41082000},
};

// One warp runs each after STAGE, with the lane's place in `tile` at %r1 and in `in` at %rd1.
#define STRIDE(bytes) "mad.lo.s32 %r1, %r0, " #bytes ", tile; sub.s64 %rd1, %rd1, %rd0; mad.wide.u32 %rd1, %r0, " #bytes ", %rd1;"
#define FILLED "mad.lo.s32 %r2, %r0, 128, tile; st.shared.v4.u32 [%r2], " FOUR ";" BARRIER
static const struct { const char *before, *code; int wavefronts, ideal_wavefronts, sectors, ideal_sectors; } costs[] = {
    {STRIDE(4), "st.shared.u32 [%r1], 0;", 1, 1, 0, 0},
    {STRIDE(8), "st.shared.u32 [%r1], 0;", 2, 1, 0, 0},
    {STRIDE(32), "st.shared.u32 [%r1], 0;", 8, 1, 0, 0},
    {STRIDE(128), "st.shared.u32 [%r1], 0;", 32, 1, 0, 0},
    {STRIDE(12), "st.shared.u32 [%r1], 0;", 1, 1, 0, 0},
    {STRIDE(2), "st.shared.u16 [%r1], 0;", 1, 1, 0, 0},
    {STRIDE(8), "st.shared.u64 [%r1], 0;", 2, 2, 0, 0},
    {STRIDE(16), "st.shared.u64 [%r1], 0;", 4, 2, 0, 0},
    {STRIDE(16), WRITE, 4, 4, 0, 0},
    {STRIDE(64), WRITE, 16, 4, 0, 0},
    {STRIDE(128) BELOW(3), "@%p0 " WRITE, 3, 1, 0, 0},
    {STAGE, READ("tile"), 1, 1, 0, 0},
    {STAGE "and.b32 %r1, %r0, 1; mad.lo.s32 %r1, %r1, 128, tile;", READ("%r1"), 2, 1, 0, 0},
    {STAGE, LDMATRIX("%r1"), 4, 4, 0, 0},
    {STAGE, "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r1, %r2}, [%r1];", 2, 2, 0, 0},
    {FILLED STRIDE(128), LDMATRIX("%r1"), 32, 4, 0, 0},
    {STRIDE(8) "cvt.u64.u32 %rd3, %r1; cvta.shared.u64 %rd3, %rd3;", "st.u32 [%rd3], 0;", 2, 1, 0, 0},
    {STRIDE(4), "ld.global.u32 %r2, [%rd1];", 0, 0, 4, 4},
    {STRIDE(4), "ld.u32 %r2, [%rd1+4];", 0, 0, 5, 4},
    {STRIDE(8), "ld.global.u32 %r2, [%rd1];", 0, 0, 8, 4},
    {STRIDE(64), "st.global.u16 [%rd1], 0;", 0, 0, 32, 2},
    {STRIDE(0), "ld.global.u64 %rd1, [%rd1];", 0, 0, 1, 1},
    {"", "st.global.cs.v4.u32 [%rd1], " FOUR ";", 0, 0, 16, 16},
    {"", COPY, 4, 4, 16, 16},
    {STRIDE(32), COPY, 8, 4, 32, 16},
    {BELOW(8) "selp.b32 %r2, 16, 0, %p0;", "cp.async.cg.shared.global [%r1], [%rd1], 16, %r2;", 4, 4, 4, 4},
};
// clang-format on

static void each_planted_fault_is_reported_and_its_twin_is_not(void **state) {
    (void)state;
    for (int index = 0; index < COUNT_OF(plants); index++) {
        expect_success(run(plants[index].twin, two_warps, NULL, NULL));
        expect_fault(run(plants[index].faulty, two_warps, NULL, NULL), plants[index].result,
                     plants[index].report);
        reopen();
    }
}

static void instructions_give_known_answers(void **state) {
    (void)state;
    for (int index = 0; index < COUNT_OF(known); index++) {
        char body[512];
        uint32_t out[WORDS] = {0};
        snprintf(body, sizeof body, "%s st.global.u32 [%%rd2], %%r2;", known[index].code);
        expect_success(run(body, two_warps, NULL, out));
        if (out[20] != known[index].answer) fail_msg("%s gives 0x%x", known[index].code, out[20]);
    }
}

// Row r of tile t starts at half 64 t + 8 r of the input. A lane gets two neighbours from a row, or from a
// column.
static bool ldmatrix_is_right(int tiles, bool transposes) {
    char body[512];
    uint32_t out[WORDS] = {0};
    snprintf(body, sizeof body, "%s ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 %s, [%%r1]; %s", STAGE, tiles,
             transposes ? ".trans" : "",
             tiles == 4   ? FOUR
             : tiles == 2 ? "{%r2, %r3}"
                          : "{%r2}",
             "st.global.v4.u32 [%rd2], " FOUR ";");
    expect_success(run(body, one_warp, NULL, out));
    for (int lane = 0; lane < 32; lane++)
        for (int tile = 0; tile < tiles; tile++) {
            int low = 64 * tile + (transposes ? 16 * (lane % 4) + lane / 4 : 2 * lane);
            if (out[4 * lane + tile] != (uint32_t)((low + (transposes ? 8 : 1)) << 16 | low)) return false;
        }
    return true;
}

static uint32_t bits_of(int value) {
    uint32_t bits;
    memcpy(&bits, &(float){(float)value}, sizeof bits);
    return bits;
}

static int a_at(int row, int k) {
    return (row * 37 + k * k * 11 + row * k) % 61 - 30;
}

static int b_at(int k, int column) {
    return (k * 29 + column * column * 7 + k * column * 3) % 53 - 26;
}

// The fragments are written out register by register, as in the figures of the PTX manual.
static bool mma_is_right(bool is_tf32) {
    uint32_t in[3][256] = {{0}}, words[WORDS] = {0}, out[WORDS] = {0};
    for (size_t lane = 0; lane < 32; lane++) {
        int g = (int)lane / 4, t = (int)lane % 4, k = is_tf32 ? t : 2 * t, later = k + (is_tf32 ? 4 : 8);
        const int rows[] = {g, g + 8, g, g + 8}, depths[] = {k, k, later, later};
        for (int i = 0; i < 4; i++) {
            uint32_t a = bits_of(a_at(rows[i], depths[i])), b = bits_of(b_at(i ? later : k, g));
            in[0][4 * lane + i] = is_tf32 ? a : a >> 16 | bits_of(a_at(rows[i], depths[i] + 1));
            in[1][4 * lane + i] = is_tf32 ? b : b >> 16 | bits_of(b_at((i ? later : k) + 1, g));
            in[2][4 * lane + i] = bits_of(4 * (int)lane + i);
        }
    }
    memcpy(words, in, sizeof in);
#define PRODUCT(mma)                                                                                     \
    "ld.global.v4.u32 {%r6, %r7, %r8, %r9}, [%rd1]; ld.global.v2.u32 {%r10, %r11}, [%rd1+1024];"         \
    "ld.global.v4.u32 " FOUR ", [%rd1+2048];" mma FOUR ", {%r6, %r7, %r8, %r9}, {%r10, %r11}, " FOUR ";" \
    "st.global.v4.u32 [%rd2], " FOUR ";"
    expect_success(
        run(is_tf32 ? PRODUCT(MMA(m16n8k8, tf32)) : PRODUCT(MMA(m16n8k16, bf16)), one_warp, words, out));
    for (int index = 0; index < 128; index++) {
        int lane = index / 4, row = lane / 4 + (index % 4 < 2 ? 0 : 8), column = lane % 4 * 2 + index % 2,
            sum = index;
        for (int k = 0; k < (is_tf32 ? 8 : 16); k++) sum += a_at(row, k) * b_at(k, column);
        if (out[index] != bits_of(sum)) return false;
    }
    return true;
}

static bool all_layouts_are_right(void) {
    bool right = mma_is_right(false) && mma_is_right(true);
    for (int tiles = 1; tiles <= 4; tiles *= 2)
        right = right && ldmatrix_is_right(tiles, false) && ldmatrix_is_right(tiles, true);
    return right;
}

static void fragments_have_the_manuals_layouts_unless_an_error_is_planted(void **state) {
    (void)state;
    int64_t before = stand_in_control.counters().mma_instructions;
    assert_true(all_layouts_are_right());
    assert_int_equal(stand_in_control.counters().mma_instructions - before, 2);
    for (int error = 1; error < LAYOUT_ERROR_COUNT; error++) {
        plant_layout_error(error);
        bool right = all_layouts_are_right();
        plant_layout_error(NO_LAYOUT_ERROR);
        if (right) fail_msg("layout error %d changes nothing", error);
    }
}

static stand_in_counters counters_after(const char *body) {
    setenv("STAND_IN_TRAFFIC", "2", 1);
    int result = run(body, one_warp, NULL, NULL);
    unsetenv("STAND_IN_TRAFFIC");
    expect_success(result);
    return stand_in_control.counters();
}

static void accesses_have_known_costs(void **state) {
    (void)state;
    for (int index = 0; index < COUNT_OF(costs); index++) {
        char body[512];
        snprintf(body, sizeof body, "%s %s", costs[index].before, costs[index].code);
        stand_in_counters start = stand_in_control.counters();
        stand_in_counters without = counters_after(costs[index].before), with = counters_after(body);
#define ADDED(field) (int)(with.field - without.field - (without.field - start.field))
        if (ADDED(shared_wavefronts) != costs[index].wavefronts ||
            ADDED(ideal_shared_wavefronts) != costs[index].ideal_wavefronts ||
            ADDED(global_sectors) != costs[index].sectors ||
            ADDED(ideal_global_sectors) != costs[index].ideal_sectors)
            fail_msg("%s takes %d wavefronts for %d, and %d sectors for %d", body, ADDED(shared_wavefronts),
                     ADDED(ideal_shared_wavefronts), ADDED(global_sectors), ADDED(ideal_global_sectors));
    }
}

static void copies_that_a_block_leaves_in_flight_do_not_reach_the_next(void **state) {
    (void)state;
    const launch_shape two_blocks = {{2, 1, 1}, THREADS, TILE_BYTES};
    expect_success(run(COPY, two_blocks, NULL, NULL));
    expect_fault(run("mov.u32 %r2, %ctaid.x; setp.eq.u32 %p0, %r2, 0; @%p0 " COPY "@!%p0 " READ("%r1"),
                     two_blocks, NULL, NULL),
                 FAILED, "block (1,0,0), thread (0,0,0): uninitialised shared");
}

static void a_block_may_read_another_blocks_stores_only_after_a_fence(void **state) {
    (void)state;
    const launch_shape two_blocks = {{2, 1, 1}, THREADS, 0};
    expect_success(run(BY_BLOCK "membar.gl;" TICKET "ld.global.cg.u32 %r2, [%rd2];", two_blocks, NULL, NULL));
    expect_fault(run(BY_BLOCK "ld.global.cg.u32 %r2, [%rd2]; membar.gl;" TICKET, two_blocks, NULL, NULL),
                 FAILED, "a thread of another block wrote");
}

static void a_block_can_have_all_of_an_h100s_shared_memory(void **state) {
    (void)state;
    const launch_shape largest = {{1, 1, 1}, THREADS, 227 << 10};
    setenv("STAND_IN_SM", "90", 1);
    uint32_t out[WORDS] = {0};
    int within =
        run("add.s32 %r1, %r1, 231424;" STAGE READ("%r1+12") "st.global.u32 [%rd2], %r2;", largest, NULL, out);
    int beyond = run("add.s32 %r1, %r1, 231440;" STAGE, largest, NULL, NULL);
    unsetenv("STAND_IN_SM");
    expect_success(within);
    assert_int_equal(out[252], 511 << 16 | 510);
    expect_fault(beyond, ILLEGAL, "at byte 232448 of a variable of 232448");
}

static void a_sample_runs_a_few_blocks_of_a_large_grid_on_unwritten_memory(void **state) {
    (void)state;
    setenv("STAND_IN_SAMPLE", "4", 1);
    reopen();
    unsetenv("STAND_IN_SAMPLE");
    // Only the last quarter of the grid reaches the mma, and only if its word of the unwritten memory reads as
    // zero.
    vg_cu_module module = NULL;
    vg_cu_address arguments[] = {upload(NULL, 1 << 30), 0};
    expect_success(load(&module, 80,
                        "ld.global.u32 %r2, [%rd1]; mov.u32 %r3, %ctaid.z; setp.ne.u32 %p0, %r2, 0; @%p0 ret;"
                        "setp.lt.u32 %p0, %r3, 750; @%p0 ret;" ANY_MMA));
    int64_t before = stand_in_control.counters().mma_instructions;
    expect_success(
        launch(module, "planted", (launch_shape){{1000, 1000, 1000}, 32, 0}, arguments, sizeof arguments));
    expect_success(cuStreamSynchronize(test_stream));
    assert_int_equal(stand_in_control.counters().mma_instructions - before, 1);
}

static void forms_that_the_target_lacks_are_refused(void **state) {
    (void)state;
    static const struct {
        int sm;
        const char *code, *report;
    } cases[] = {
        {75, ANY_MMA, "needs sm_80"},
        {75, COPY, "needs sm_80"},
        {75, "cvt.rn.bf16x2.f32 %r2, 1.0, 1.0;", "needs sm_80"},
        {80, "add.bf16x2 %r2, %r2, %r2;", "needs sm_90"},
        {80, "cp.async.cg.shared.global [%r1], [%rd1], 8;", "cannot copy 8 bytes"},
        {80, "mma.sync.aligned.m16n8k16.col.row.f32.bf16.bf16.f32;", "unknown instruction"},
        {80, "ldmatrix.sync.aligned.m8n8.x4.x2.shared.b16;", "unknown instruction"},
        {80, "cvt.rna.bf16.f32 %h0, 1.0;", "unknown instruction"},
    };
    for (int index = 0; index < COUNT_OF(cases); index++)
        expect_fault(load(&(vg_cu_module){NULL}, cases[index].sm, cases[index].code), VG_CU_ERROR_INVALID_PTX,
                     cases[index].report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(each_planted_fault_is_reported_and_its_twin_is_not),
        DEVICE_TEST(instructions_give_known_answers),
        DEVICE_TEST(fragments_have_the_manuals_layouts_unless_an_error_is_planted),
        DEVICE_TEST(accesses_have_known_costs),
        DEVICE_TEST(copies_that_a_block_leaves_in_flight_do_not_reach_the_next),
        DEVICE_TEST(a_block_may_read_another_blocks_stores_only_after_a_fence),
        DEVICE_TEST(a_block_can_have_all_of_an_h100s_shared_memory),
        DEVICE_TEST(a_sample_runs_a_few_blocks_of_a_large_grid_on_unwritten_memory),
        DEVICE_TEST(forms_that_the_target_lacks_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
