// Plants each kind of fault and sees the stand-in report it, and checks its answers. Needs no toolkit.
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/stand_in/fixture.h"

// NOLINTBEGIN(performance-no-int-to-ptr): cuBLAS takes device addresses as pointers

enum { THREADS = 64, BYTES = 4 * THREADS };
static const launch_shape one_block = {{1, 1, 1}, THREADS, 0};

// Each thread finds its index in %r0, and its word of `in`, `out` and `tile` at %rd1, %rd2 and %r1.
static const char frame[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry planted(.param .align 16 .b8 arguments[16]) .maxntid 128, 1, 1 {\n"
    ".reg .pred %%p<4>; .reg .b16 %%h<4>; .reg .b32 %%r<8>; .reg .b64 %%rd<8>;\n"
    ".shared .align 16 .b8 tile[256]; .shared .align 4 .b8 neighbour[256]; .local .align 4 .b8 depot[8];\n"
    "mov.u32 %%r0, %%tid.x; mul.wide.u32 %%rd0, %%r0, 4; mov.u32 %%r1, tile; mad.lo.s32 %%r1, %%r0, 4, %%r1;\n"
    "ld.param.v2.u64 {%%rd1, %%rd2}, [arguments]; add.s64 %%rd1, %%rd1, %%rd0; add.s64 %%rd2, %%rd2, %%rd0;\n"
    "%s\nret; }\n";

static int load(vg_cu_module *module, const char *body) {
    char text[2048];
    snprintf(text, sizeof text, frame, body);
    return cuModuleLoadDataEx(module, text, 0, NULL, NULL);
}

static int run_on(const char *body, launch_shape shape, vg_cu_address in, vg_cu_address out) {
    vg_cu_module module = NULL;
    vg_cu_address arguments[] = {in, out};
    expect_success(load(&module, body));
    expect_success(launch(module, "planted", shape, arguments, sizeof arguments));
    return cuStreamSynchronize(test_stream);
}

static int run(const char *body, unsigned blocks) {
    static const char zeros[BYTES];
    return run_on(body, (launch_shape){{blocks, 1, 1}, THREADS, 0}, upload(zeros, BYTES), upload(NULL, BYTES));
}

static void reopen(void) {
    expect_success(close_device(NULL));
    expect_success(open_device(NULL));
}

enum { ILLEGAL = VG_CU_ERROR_ILLEGAL_ADDRESS, MISALIGNED = VG_CU_ERROR_MISALIGNED_ADDRESS };
enum { FAILED = VG_CU_ERROR_LAUNCH_FAILED, INVALID = VG_CU_ERROR_INVALID_VALUE };

#define FILL "st.shared.u32 [%r1], %r0;"
#define BARRIER "bar.sync 0;"
#define PEEK(distance)                                                                                     \
    "xor.b32 %r2, %r0, " #distance "; mov.u32 %r3, tile; mad.lo.s32 %r2, %r2, 4, %r3; ld.shared.u32 %r3, " \
    "[%r2];"
#define BELOW(count) "setp.lt.u32 %p0, %r0, " #count ";"

// clang-format off
static const struct { const char *report; int result; const char *faulty, *twin; } plants[] = {
    {"kernel planted, PTX line 9, block (0,0,0), thread (63,0,0): global read: out-of-bounds", ILLEGAL,
     "ld.global.u32 %r2, [%rd1+4];", "ld.global.u32 %r2, [%rd1];"},
    {"global write: out-of-bounds, 4 bytes at byte -4", ILLEGAL,
     "st.global.u32 [%rd2+-4], %r0;", "st.global.u32 [%rd2], %r0;"},
    {"out-of-bounds shared write", ILLEGAL, "st.shared.u32 [%r1+4], %r0;", FILL},
    {"out-of-bounds local write", ILLEGAL, "st.local.u32 [depot+8], %r0;", "st.local.u32 [depot+4], %r0;"},
    {"out-of-bounds param read", ILLEGAL, "mov.b64 %rd3, arguments; ld.param.u32 %r2, [%rd3+16];",
     "mov.b64 %rd3, arguments; ld.param.u32 %r2, [%rd3+12];"},
    {"misaligned global read of 8", MISALIGNED,
     BELOW(2) "@%p0 ld.global.v2.u32 {%r2, %r3}, [%rd1];", BELOW(1) "@%p0 ld.global.v2.u32 {%r2, %r3}, [%rd1];"},
    {"misaligned shared write", MISALIGNED,
     BELOW(1) "@%p0 st.shared.u64 [neighbour], %rd0;", BELOW(1) "@%p0 st.shared.u64 [tile], %rd0;"},
    {"uninitialised global read", FAILED,
     "st.global.u8 [%rd2], %r0; ld.global.u32 %r2, [%rd2];", "st.global.u32 [%rd2], %r0; ld.u32 %r2, [%rd2];"},
    {"uninitialised shared read", FAILED, BELOW(63) "@%p0 " FILL BARRIER PEEK(1), FILL BARRIER PEEK(1)},
    {"race: read of byte 4, which thread 1 wrote", FAILED, FILL PEEK(1), FILL "bar.warp.sync -1;" PEEK(1)},
    {"race: read", FAILED, FILL BARRIER FILL "bar.warp.sync -1;" BELOW(32) "@%p0 ret;" PEEK(32), FILL BARRIER PEEK(32)},
    {"race: write", FAILED, FILL BARRIER PEEK(32) BELOW(32) "@!%p0 " FILL, FILL BARRIER PEEK(32) BARRIER FILL},
    {"race: write", FAILED, FILL BARRIER "ld.shared.u32 %r2, [tile+4]; setp.eq.u32 %p0, %r0, 1; @%p0 " FILL,
     FILL BARRIER "ld.shared.u32 %r2, [tile+4]; setp.eq.u32 %p0, %r0, 2; @%p0 " FILL},
    {"race: write", FAILED, "st.shared.u8 [tile], %r0;", "mov.u32 %r2, tile; add.s32 %r2, %r2, %r0; st.shared.u8 [%r2], %r0;"},
    {"global-memory race", FAILED, "sub.s64 %rd1, %rd1, %rd0; st.global.u32 [%rd1], %r0;",
     "sub.s64 %rd1, %rd1, %rd0; atom.global.add.u32 %r2, [%rd1], %r0;"},
    {"divergent barrier: this thread has exited", FAILED,
     BELOW(40) "@%p0 bra end;" BARRIER "end:", BELOW(40) "@%p0 bra end;" FILL "end:" BARRIER},
    {"divergent barrier: this thread waits at another", FAILED,
     BELOW(32) "@%p0 " BARRIER "@!%p0 " BARRIER, BELOW(64) "@%p0 " BARRIER "@!%p0 " BARRIER},
    {"divergent shuffle: only lanes 0x0000ffff", FAILED, BELOW(16) "@%p0 shfl.sync.bfly.b32 %r2, %r0, 1, 31, -1;",
     BELOW(16) "@%p0 bra late; back: shfl.sync.bfly.b32 %r2, %r0, 1, 31, -1; ret; late: bra back;"},
    {"divergent shuffle: reads lane 16", FAILED, BELOW(16) "@%p0 shfl.sync.down.b32 %r2, %r0, 1, 31, 0xffff;",
     BELOW(16) "@%p0 shfl.sync.down.b32 %r2, %r0, 1, 0x101f, 0xffff;"},
};

// Each leaves its answer in %r2, as thread 5 sees it.
static const struct { const char *code; uint32_t answer; } known[] = {
    {"mul.hi.s32 %r2, -7, 0x40000000;", 0xfffffffe},
    {"mul.hi.u64 %rd3, -1, -1; cvt.u32.u64 %r2, %rd3;", 0xfffffffe},
    {"mul.wide.s32 %rd3, -2, 0x7fffffff; mov.b64 {_, %r2}, %rd3;", 0xffffffff},
    {"mul.wide.u16 %r2, 2, -1;", 0x1fffe},
    {"div.s32 %r2, -7, 2;", 0xfffffffd},
    {"rem.s64 %rd3, -7, 4; cvt.u32.u64 %r2, %rd3;", 0xfffffffd},
    {"div.s32 %r2, -2147483648, -1;", 0x80000000},
    {"shr.s32 %r2, -8, 40;", 0xffffffff},
    {"shl.b32 %r2, 1, 32;", 0},
    {"shf.l.wrap.b32 %r2, 0x80000000, 1, 33;", 3},
    {"shf.r.clamp.b32 %r2, 1, 2, 40;", 2},
    {"bfe.s32 %r2, 0xf80, 4, 8;", 0xfffffff8},
    {"bfi.b32 %r2, 0xab, 0x11111111, 8, 4;", 0x11111b11},
    {"bfind.shiftamt.u32 %r2, 0x100;", 23},
    {"dp2a.lo.u32.u32 %r2, 0xffff0003, 0x07060204, 1;", 131083},
    {"dp2a.hi.s32.u32 %r2, 0xffff0003, 0x07860204, 1;", 396},
    {"dp4a.u32.s32 %r2, 0x80030201, 0xff010203, 200;", 82},
    {"prmt.b32 %r2, 0x33221180, 0x77665544, 0x8714;", 0xff771144},
    {"mov.b16 %h0, 1; mov.b16 %h1, -1; mov.b32 %r2, {%h0, %h1};", 0xffff0001},
    {"st.local.u8 [depot], 200; ld.local.s8 %r2, [depot];", 0xffffffc8},
    {"cvt.rni.s32.f32 %r2, 2.5;", 2},
    {"cvt.rmi.s32.f64 %r2, -2.25;", 0xfffffffd},
    {"cvt.rzi.s32.f32 %r2, 1e20;", 0x7fffffff},
    {"cvt.rzi.u32.f32 %r2, -5.0;", 0},
    {"cvt.sat.u8.s32 %r2, 300;", 255},
    {"cvt.sat.f32.f32 %r2, 0f7FC00000;", 0},
    {"cvt.rz.f32.s32 %r2, 0x7fffffff;", 0x4effffff},
    {"cvt.rp.f32.f64 %r2, 0d3FF0000000000001;", 0x3f800001},
    {"fma.rm.f32 %r2, 0f3F800000, 0f3F800000, 0f80000001;", 0x3f7fffff},
    {"fma.rn.f32 %r2, 0f3F800001, 0f3F7FFFFE, 0fBF800000;", 0xa8800000},
    {"ex2.approx.ftz.f32 %r2, -130.0;", 0},
    {"rcp.approx.ftz.f64 %rd3, 3.0; mov.b64 {%r2, _}, %rd3;", 0},
    {"max.f32 %r2, 0f7FC00000, 1.0;", 0x3f800000},
    {"min.f32 %r2, 0f00000000, 0f80000000;", 0x80000000},
    {"setp.ne.f32 %p0, 0f7FC00000, 1.0; setp.geu.f32 %p1, 0f7FC00000, 1.0; xor.pred %p0, %p0, %p1;"
     "selp.b32 %r2, 1, 0, %p0;", 1},
    {"{ .reg .b32 %r2; mov.b32 %r2, 1; mov.b32 %r3, %r2; } add.s32 %r2, %r3, 1;", 2},
    {"shfl.sync.up.b32 %r2|%p0, %r0, 2, 0, -1;", 3},
    {"shfl.sync.idx.b32 %r2, %r0, 2, 0x1c1f, -1;", 6},
    {BELOW(3) "vote.sync.ballot.b32 %r2, %p0, -1;", 7},
    {"st.global.u32 [%rd2], 8; atom.global.cas.b32 %r2, [%rd2], 8, 9; atom.global.min.s32 %r2, [%rd2], -1;", 9},
    {"and.b32 %r3, %r0, 1; mov.b32 %r2, 0; list: .branchtargets even, odd; brx.idx %r3, list;"
     "odd: add.s32 %r2, %r2, 10; even: add.s32 %r2, %r2, 1;", 11},
};
// clang-format on

static void each_planted_fault_is_reported_and_its_twin_is_not(void **state) {
    (void)state;
    for (int index = 0; index < COUNT_OF(plants); index++) {
        expect_success(run(plants[index].twin, 1));
        expect_fault(run(plants[index].faulty, 1), plants[index].result, plants[index].report);
        assert_int_equal(cuMemAlloc_v2(&(vg_cu_address){0}, 1), plants[index].result);
        reopen();
    }
}

static void blocks_share_neither_stores_nor_shared_memory(void **state) {
    (void)state;
    expect_fault(run("st.global.u32 [%rd2], %r0;", 2), FAILED, "a thread of another block wrote");
    reopen();
    expect_fault(run("mov.u32 %r2, %ctaid.x; setp.eq.u32 %p0, %r2, 0; @%p0 " FILL BARRIER PEEK(1), 2), FAILED,
                 "block (1,0,0), thread (0,0,0): uninitialised shared");
}

static void instructions_give_known_answers(void **state) {
    (void)state;
    for (int index = 0; index < COUNT_OF(known); index++) {
        char body[512];
        uint32_t answers[THREADS];
        vg_cu_address out = upload(NULL, BYTES);
        snprintf(body, sizeof body, "%s st.global.u32 [%%rd2], %%r2;", known[index].code);
        expect_success(run_on(body, one_block, 0, out));
        download(answers, out, BYTES);
        if (answers[5] != known[index].answer) fail_msg("%s gives 0x%x", known[index].code, answers[5]);
    }
}

static void only_live_device_memory_is_accepted(void **state) {
    (void)state;
    static uint32_t host[THREADS];
    const char *reading = "ld.global.u32 %r2, [%rd1];";
    expect_fault(cuMemsetD8Async((uintptr_t)host, 0, 4, test_stream), INVALID, "host pointer");
    expect_fault(run_on(reading, one_block, (uintptr_t)host, 0), ILLEGAL, "host pointer");
    reopen();
    vg_cu_address freed = upload(host, BYTES);
    expect_fault(cuMemcpyDtoHAsync_v2(host, freed + 1, BYTES, test_stream), INVALID, "out-of-bounds");
    expect_success(cuMemFree_v2(freed));
    expect_fault(cuMemFree_v2(freed), INVALID, "starts no allocation");
    expect_fault(run_on(reading, one_block, freed, 0), ILLEGAL, "use after free");
    reopen();
    expect_fault(cuMemcpyDtoHAsync_v2(host, upload(NULL, 256 << 20), 4, test_stream), FAILED, "uninitialised");
}

static void launches_keep_to_the_limits(void **state) {
    (void)state;
    static const struct {
        launch_shape shape;
        const char *report;
    } cases[] = {{{{0, 1, 1}, 1, 0}, "zero"},
                 {{{1, 65536, 1}, 1, 0}, "grid is too large"},
                 {{{1, 1, 1}, 1025, 0}, "too large"},
                 {{{1, 1, 1}, 129, 0}, ".maxntid"},
                 {{{1, 1, 1}, 1, 48 << 10}, "shared"}};
    vg_cu_module module = NULL;
    vg_cu_address arguments[3] = {0};
    expect_success(load(&module, ""));
    for (int index = 0; index < COUNT_OF(cases); index++)
        expect_fault(launch(module, "planted", cases[index].shape, arguments, 16), INVALID,
                     cases[index].report);
    expect_fault(launch(module, "planted", one_block, arguments, 24), INVALID, "takes 16 bytes");
    expect_success(launch(module, "planted", (launch_shape){{1, 2, 1}, 128, 1024}, arguments, 16));
    expect_success(cuStreamSynchronize(test_stream));
}

static void modules_that_cannot_run_are_refused(void **state) {
    (void)state;
    vg_cu_module module = NULL;
    expect_fault(load(&module, "sad.u32 %r2, 1, 2, 3;"), VG_CU_ERROR_INVALID_PTX,
                 "line 9: unknown instruction 'sad");
    expect_fault(load(&module, "add.cc.u32 %r2, 1, 2;"), VG_CU_ERROR_INVALID_PTX, "'add.cc.u32'");
    expect_fault(load(&module, ".shared .b8 big[49152];"), VG_CU_ERROR_INVALID_PTX, "shared memory");
    char log[64];
    int options[] = {VG_CU_JIT_ERROR_LOG_BUFFER, VG_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log};
    expect_fault(cuModuleLoadDataEx(&module, ".version 8.0 .target sm_90 .address_size 64", 2, options, values),
                 VG_CU_ERROR_INVALID_PTX, "sm_90");
    assert_non_null(strstr(log, "sm_90"));
    const char *newest = ".version 9.0 .target sm_80 .address_size 64";
    expect_success(cuModuleLoadDataEx(&module, newest, 0, NULL, NULL));
    setenv("STAND_IN_DRIVER_VERSION", "12080", 1);
    int result = cuModuleLoadDataEx(&module, newest, 0, NULL, NULL);
    unsetenv("STAND_IN_DRIVER_VERSION");
    expect_fault(result, VG_CU_ERROR_UNSUPPORTED_PTX_VERSION, "newer");
}

static void work_runs_only_when_it_is_waited_for(void **state) {
    (void)state;
    int *pinned = NULL;
    vg_cu_event event = NULL;
    vg_cu_address device = upload(NULL, sizeof(int));
    expect_success(cuMemHostAlloc((void **)&pinned, 3 * sizeof(int), 0));
    expect_success(cuEventCreate(&event, VG_CU_EVENT_DISABLE_TIMING));
    pinned[0] = pinned[1] = pinned[2] = 1;
    expect_success(cuMemcpyHtoDAsync_v2(device, pinned, sizeof(int), test_stream));
    download(pinned + 1, device, sizeof(int));
    expect_success(cuEventRecord(event, test_stream));
    download(pinned + 2, device, sizeof(int));
    pinned[0] = 2;
    expect_success(cuStreamSynchronize(NULL));
    assert_int_equal(pinned[1], 1);
    expect_success(cuEventSynchronize(event));
    assert_true(pinned[1] == 2 && pinned[2] == 1);
    expect_success(cuMemFree_v2(device));
    assert_int_equal(pinned[2], 2);
}

static void *allocate_without_context(void *result) {
    *(int *)result = cuMemAlloc_v2(&(vg_cu_address){0}, 1);
    return NULL;
}

static void a_context_is_current_in_one_thread_only(void **state) {
    (void)state;
    pthread_t thread;
    int result = 0;
    expect_success(pthread_create(&thread, NULL, allocate_without_context, &result));
    expect_success(pthread_join(thread, NULL));
    expect_fault(result, VG_CU_ERROR_INVALID_CONTEXT, "needs a current context");
}

static void the_controls_count_limit_and_inject(void **state) {
    (void)state;
    stand_in_counters before = stand_in_control.counters();
    vg_cu_address address = upload("abc", 4);
    stand_in_control.limit_memory(before.live_bytes + 10);
    assert_int_equal(cuMemAlloc_v2(&address, 7), VG_CU_ERROR_OUT_OF_MEMORY);
    stand_in_control.limit_memory(-1);
    stand_in_control.fail_call(2, VG_CU_ERROR_UNKNOWN);
    expect_success(cuStreamSynchronize(test_stream));
    assert_int_equal(cuStreamSynchronize(test_stream), VG_CU_ERROR_UNKNOWN);
    expect_success(cuStreamSynchronize(test_stream));
    stand_in_counters after = stand_in_control.counters();
    assert_int_equal(after.bytes_to_device - before.bytes_to_device, 4);
    assert_int_equal(after.live_allocations - before.live_allocations, 1);
    assert_int_equal(after.stream_waits - before.stream_waits, 2);
}

// Runs before any launch, which the child would inherit.
static void the_environment_hides_the_device_and_demands_a_launch(void **state) {
    (void)state;
    setenv("STAND_IN_DEVICES", "0", 1);
    int result = cuInit(0), status = 0;
    unsetenv("STAND_IN_DEVICES");
    assert_int_equal(result, VG_CU_ERROR_NO_DEVICE);
    fflush(NULL);
    pid_t child = fork();
    if (!child) {
        setenv("STAND_IN_REQUIRE_LAUNCH", "1", 1);
        exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), EXIT_FAILURE);
}

typedef struct product {
    int op_a, m, lda, ldb, ldc, stride_c, batch, mode;
    float beta;
} product;

// The 2x2 matrices A, transposed or not, times each of two B.
static int multiply(product p, vg_cu_address c) {
    static const float a[] = {1 + 0x1p-12F, 2, 3, 4}, b[] = {1, 0, 1, 1, 2, 0, 0, 2};
    vg_cublas_handle handle = NULL;
    expect_success(cublasCreate_v2(&handle));
    expect_success(cublasSetStream_v2(handle, test_stream));
    expect_success(cublasSetMathMode(handle, p.mode));
    int status = cublasSgemmStridedBatched(handle, p.op_a, VG_CUBLAS_OP_N, p.m, 2, 2, &(float){1},
                                           (float *)upload(a, sizeof a), p.lda, 0, (float *)upload(b, sizeof b),
                                           p.ldb, 4, &p.beta, (float *)c, p.ldc, p.stride_c, p.batch);
    expect_success(cublasDestroy_v2(handle));
    return status;
}

static void gemm_interleaves_transposes_accumulates_and_rounds(void **state) {
    (void)state;
    float c[8];
    const float e = 0x1p-12F, plain[] = {1 + e, 2, 2 + 2 * e, 4, 4 + e, 6, 6, 8};
    const float summed[] = {2 + e, 5, 4 + 2 * e, 10, 7 + e, 13, 10, 16};
    vg_cu_address device = upload(NULL, sizeof c);
    expect_success(multiply((product){VG_CUBLAS_OP_N, 2, 2, 2, 4, 2, 2, VG_CUBLAS_DEFAULT_MATH, 0}, device));
    download(c, device, sizeof c);
    assert_memory_equal(c, plain, sizeof c);
    expect_success(
        multiply((product){VG_CUBLAS_OP_T, 2, 2, 2, 4, 2, 2, VG_CUBLAS_TF32_TENSOR_OP_MATH, 1}, device));
    download(c, device, sizeof c);
    assert_memory_equal(c, summed, sizeof c);
}

static void gemm_keeps_to_the_rules(void **state) {
    (void)state;
    static const struct {
        product product;
        int result; // 0 if the call itself is refused
        const char *report;
    } cases[] = {
        {{3, 2, 2, 2, 2, 4, 2, 0, 0}, 0, "operation"},
        {{0, -1, 2, 2, 2, 4, 2, 0, 0}, 0, "negative"},
        {{1, 1, 1, 2, 2, 4, 2, 0, 0}, 0, "lda is too small"},
        {{0, 2, 2, 1, 2, 4, 2, 0, 0}, 0, "ldb is too small"},
        {{0, 2, 2, 2, 1, 4, 2, 0, 0}, 0, "ldc is too small"},
        {{0, 2, 2, 2, 2, 0, 2, 0, 0}, 0, "overlap"},
        {{0, 2, 2, 2, 4, 3, 2, 0, 0}, 0, "overlap"},
        {{0, 2, 3, 2, 2, 4, 2, 0, 0}, ILLEGAL, "A[0]: out-of-bounds"},
        {{0, 2, 2, 2, 2, 5, 2, 0, 0}, ILLEGAL, "C[1]: out-of-bounds"},
        {{0, 2, 2, 2, 2, 4, 2, 0, 1}, FAILED, "C[0]: uninitialised"},
    };
    for (int index = 0; index < COUNT_OF(cases); index++) {
        int status = multiply(cases[index].product, upload(NULL, 8 * sizeof(float)));
        assert_int_equal(status, cases[index].result ? 0 : VG_CUBLAS_STATUS_INVALID_VALUE);
        expect_fault(cuStreamSynchronize(test_stream), cases[index].result, cases[index].report);
        reopen();
    }
}

static void gemms_off_16_bytes_are_counted(void **state) {
    (void)state;
    static const struct {
        int offset, leading, stride, batch, unaligned;
    } cases[] = {{0, 4, 8, 2, 0}, {4, 4, 8, 2, 1}, {0, 6, 12, 2, 1}, {0, 4, 10, 2, 1}, {0, 4, 10, 1, 0}};
    vg_cublas_handle handle = NULL;
    expect_success(cublasCreate_v2(&handle));
    const float *zeros = (float *)upload((float[32]){0}, sizeof(float[32]));
    vg_cu_address c = upload(NULL, sizeof(float[32]));
    expect_success(cuStreamSynchronize(test_stream));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int64_t before = stand_in_control.counters().unaligned_gemms;
        expect_success(cublasSgemmStridedBatched(
            handle, VG_CUBLAS_OP_N, VG_CUBLAS_OP_N, 2, 2, 2, &(float){1}, zeros, 4, 8, zeros, 4, 8, &(float){0},
            (float *)(c + (unsigned)cases[i].offset), cases[i].leading, cases[i].stride, cases[i].batch));
        assert_int_equal(stand_in_control.counters().unaligned_gemms - before, cases[i].unaligned);
    }
    expect_success(cublasDestroy_v2(handle));
}

// NOLINTEND(performance-no-int-to-ptr)

// One stream reads a word, another then overwrites it, and the first reads it again.
static void a_missing_wait_in_either_direction_gives_a_wrong_value(void **state) {
    (void)state;
    static const struct {
        bool writer_waits, reader_waits;
        int seen[2];
    } cases[] = {{true, true, {1, 2}}, {false, true, {2, 2}}, {true, false, {1, 1}}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_cu_stream writer = NULL;
        vg_cu_event was_read = NULL, was_written = NULL;
        expect_success(cuStreamCreate(&writer, VG_CU_STREAM_NON_BLOCKING));
        expect_success(cuEventCreate(&was_read, 0) || cuEventCreate(&was_written, 0));
        int seen[2];
        vg_cu_address word = upload(&(int){1}, sizeof(int)), copies = upload(NULL, sizeof seen);
        expect_success(cuStreamSynchronize(test_stream));
        expect_success(cuMemcpyDtoDAsync_v2(copies, word, sizeof(int), test_stream));
        expect_success(cuEventRecord(was_read, test_stream));
        if (cases[i].writer_waits) expect_success(cuStreamWaitEvent(writer, was_read, 0));
        expect_success(cuMemcpyHtoDAsync_v2(word, &(int){2}, sizeof(int), writer));
        expect_success(cuEventRecord(was_written, writer));
        if (cases[i].reader_waits) expect_success(cuStreamWaitEvent(test_stream, was_written, 0));
        expect_success(cuMemcpyDtoDAsync_v2(copies + sizeof(int), word, sizeof(int), test_stream));
        download(seen, copies, sizeof seen);
        assert_memory_equal(seen, cases[i].seen, sizeof seen);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_environment_hides_the_device_and_demands_a_launch),
        DEVICE_TEST(each_planted_fault_is_reported_and_its_twin_is_not),
        DEVICE_TEST(blocks_share_neither_stores_nor_shared_memory),
        DEVICE_TEST(instructions_give_known_answers),
        DEVICE_TEST(only_live_device_memory_is_accepted),
        DEVICE_TEST(launches_keep_to_the_limits),
        DEVICE_TEST(modules_that_cannot_run_are_refused),
        DEVICE_TEST(work_runs_only_when_it_is_waited_for),
        DEVICE_TEST(a_context_is_current_in_one_thread_only),
        DEVICE_TEST(the_controls_count_limit_and_inject),
        DEVICE_TEST(gemm_interleaves_transposes_accumulates_and_rounds),
        DEVICE_TEST(gemm_keeps_to_the_rules),
        DEVICE_TEST(gemms_off_16_bytes_are_counted),
        DEVICE_TEST(a_missing_wait_in_either_direction_gives_a_wrong_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
