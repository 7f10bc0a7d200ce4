// The stand-in's graphs keep to the driver's documentation, and its measure of operands gives known answers.
#include "tests/support/stand_in/fixture.h"

// Appends a digit to the number at an address, so that the number tells which launches ran, and in which order.
static const char append_ptx[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry append(.param .align 8 .b8 arguments[16]) {\n"
    ".reg .b32 %r<2>; .reg .b64 %rd<1>; ld.param.u64 %rd0, [arguments]; ld.param.u32 %r0, [arguments+8];\n"
    "ld.global.u32 %r1, [%rd0]; mad.lo.s32 %r1, %r1, 10, %r0; st.global.u32 [%rd0], %r1; ret; }\n";

static vg_cu_module module;
static vg_cu_address number;

// Each call overwrites what the one before has returned.
static const vg_cu_kernel_node *append(uint64_t digit) {
    static uint64_t arguments[2];
    static size_t bytes = sizeof arguments;
    static void *extra[] = {VG_CU_LAUNCH_PARAM_BUFFER_POINTER, arguments, VG_CU_LAUNCH_PARAM_BUFFER_SIZE,
                            &bytes, VG_CU_LAUNCH_PARAM_END};
    static vg_cu_kernel_node node = {NULL, 1, 1, 1, 1, 1, 1, .extra = extra};
    arguments[0] = number, arguments[1] = digit;
    expect_success(cuModuleGetFunction(&node.function, module, "append"));
    return &node;
}

static vg_cu_graph start_graph(void) {
    vg_cu_graph graph = NULL;
    expect_success(cuModuleLoadDataEx(&module, append_ptx, 0, NULL, NULL));
    expect_success(cuGraphCreate(&graph, 0));
    number = upload(&(int){0}, sizeof(int));
    return graph;
}

static vg_cu_graph_exec instantiate(vg_cu_graph graph) {
    vg_cu_graph_exec executable = NULL;
    expect_success(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static void expect_number(int expected) {
    int found;
    download(&found, number, sizeof found);
    assert_int_equal(found, expected);
}

static void nodes_keep_their_order_only_by_dependencies(void **state) {
    (void)state;
    for (size_t dependencies = 0; dependencies <= 1; dependencies++) {
        vg_cu_graph graph = start_graph();
        vg_cu_graph_node first, second;
        expect_success(cuGraphAddKernelNode_v2(&first, graph, NULL, 0, append(1)));
        expect_success(cuGraphAddKernelNode_v2(&second, graph, &first, dependencies, append(2)));
        expect_success(cuGraphLaunch(instantiate(graph), test_stream));
        expect_number(dependencies ? 12 : 21);
    }
}

static void an_update_reaches_only_later_launches_of_its_executable(void **state) {
    (void)state;
    vg_cu_graph graph = start_graph();
    vg_cu_graph_node node;
    expect_success(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, append(1)));
    vg_cu_graph_exec executable = instantiate(graph);
    expect_success(cuGraphLaunch(executable, test_stream));
    expect_success(cuGraphExecKernelNodeSetParams_v2(executable, node, append(2)));
    append(3);
    expect_success(cuGraphLaunch(executable, test_stream));
    expect_success(cuGraphExecDestroy(executable));
    expect_success(cuGraphLaunch(instantiate(graph), test_stream));
    expect_number(121);
    expect_fault(cuGraphLaunch(executable, test_stream), VG_CU_ERROR_INVALID_HANDLE, "destroyed");
}

static void an_executable_needs_its_graph_for_updates_and_its_module_to_run(void **state) {
    (void)state;
    vg_cu_graph other = start_graph(), graph = start_graph();
    vg_cu_graph_node node, stranger;
    expect_success(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, append(1)));
    expect_fault(cuGraphAddKernelNode_v2(&stranger, other, &node, 1, append(1)), VG_CU_ERROR_INVALID_VALUE,
                 "another graph");
    vg_cu_graph_exec executable = instantiate(graph);
    expect_success(cuGraphDestroy(graph));
    expect_fault(cuGraphExecKernelNodeSetParams_v2(executable, node, append(2)), VG_CU_ERROR_INVALID_HANDLE,
                 "destroyed");
    expect_success(cuGraphLaunch(executable, test_stream));
    expect_number(1);
    expect_success(cuModuleUnload(module));
    expect_fault(cuGraphLaunch(executable, test_stream), VG_CU_ERROR_INVALID_HANDLE, "destroyed");
}

static void a_copy_node_takes_one_row_of_pinned_or_live_memory(void **state) {
    (void)state;
    vg_cu_graph graph = start_graph();
    vg_cu_graph_node node;
    vg_cu_context context;
    int pageable = 0, *pinned;
    expect_success(cuDevicePrimaryCtxRetain(&context, 0) || cuDevicePrimaryCtxRelease_v2(0));
    expect_success(cuMemHostAlloc((void **)&pinned, sizeof *pinned, 0));
    vg_cu_copy_node copy = {{.memory_type = VG_CU_MEMORYTYPE_HOST, .host = &pageable, .pitch = 4},
                            {.memory_type = VG_CU_MEMORYTYPE_DEVICE, .device = number, .pitch = 4},
                            4,
                            1,
                            1};
    expect_fault(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, context), VG_CU_ERROR_INVALID_VALUE,
                 "not pinned");
    copy.from.host = pinned;
    expect_success(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, context));
    vg_cu_graph_exec executable = instantiate(graph);
    expect_success(cuGraphLaunch(executable, test_stream));
    *pinned = 7;
    expect_number(7);
    copy.from = copy.to;
    copy.from.device = upload(&pageable, sizeof pageable);
    expect_fault(cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context), VG_CU_ERROR_INVALID_VALUE,
                 "type of memory");
    copy.rows = 2;
    expect_fault(cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context), VG_CU_ERROR_INVALID_VALUE,
                 "one row");
    expect_success(cuMemFree_v2(number));
    expect_fault(cuGraphLaunch(executable, test_stream), VG_CU_ERROR_INVALID_VALUE, "use after free");
}

static int64_t last_bytes;

static void keep_bytes(const char *name, int64_t bytes) {
    (void)name;
    last_bytes = bytes;
}

// The kernel takes the low half of a second address for its digit.
static int64_t operand_bytes(vg_cu_address second) {
    vg_cu_address arguments[] = {number, second};
    expect_success(launch(module, "append", (launch_shape){{1, 1, 1}, 1, 0}, arguments, sizeof arguments));
    expect_success(cuStreamSynchronize(test_stream));
    return last_bytes;
}

static void a_kernels_operands_are_the_allocations_that_it_can_reach_each_once(void **state) {
    (void)state;
    stand_in_control.watch_traffic(keep_bytes);
    start_graph();
    vg_cu_address large = upload(NULL, 1000), table[] = {large, large + 8, number, 5};
    assert_int_equal(operand_bytes(5), 4);
    assert_int_equal(operand_bytes(number), 4);
    assert_int_equal(operand_bytes(large + 500), 4 + 1000);
    assert_int_equal(operand_bytes(upload(table, sizeof table)), 4 + sizeof table + 1000);
    stand_in_control.watch_traffic(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(nodes_keep_their_order_only_by_dependencies),
        DEVICE_TEST(an_update_reaches_only_later_launches_of_its_executable),
        DEVICE_TEST(an_executable_needs_its_graph_for_updates_and_its_module_to_run),
        DEVICE_TEST(a_copy_node_takes_one_row_of_pinned_or_live_memory),
        DEVICE_TEST(a_kernels_operands_are_the_allocations_that_it_can_reach_each_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
