// What the cuda back end and the planner make of a device's memory, at full size in the stand-in's dry run.
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/programs.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;

static const int64_t mib = 1 << 20;

static vg_context *open_gpu(const char *memory_mib, int64_t limit) {
    setenv("STAND_IN_MEMORY_MIB", memory_mib, 1);
    return vg_context_create(&(vg_context_options){.device_memory_limit = limit});
}

// The step of `vg-bench step 32 5 2 128x128x128`.
static void a_large_step_aligns_every_product_and_uploads_its_labels_once_as_bytes(void **state) {
    (void)state;
    static const char *const sizes[] = {"24564", "81559"};
    for (int i = 0; i < COUNT_OF(sizes) && i < sweep_size(1, 2); i++) {
        vg_context *ctx = open_gpu(sizes[i], 0);
        stand_in_counters before = driver->counters();
        vg_module *model = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 32, .levels = 5});
        vg_tensor logits = vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 128, 128, 128)));
        vg_tensor labels = vg_zeros(ctx, VG_U8, VG_SHAPE(2, 128, 128, 128));
        int64_t uploaded = driver->counters().bytes_to_device;
        vg_backward(vg_add(vg_soft_dice_loss(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL)));
        assert_true(vg_synchronize(ctx));
        // The float is the 1 that backward starts from.
        assert_int_equal(driver->counters().bytes_to_device - uploaded, vg_numel(labels) + sizeof(float));
        assert_in_range(driver->counters().gemms - before.gemms, 50, 300);
        assert_int_equal(driver->counters().unaligned_gemms, before.unaligned_gemms);
        vg_context_destroy(ctx);
    }
}

// The layer unfolds to 64 * 27 * 4 bytes at each of 2^18 positions: 1,728 MiB.
static int64_t count_tiles(vg_context *ctx) {
    stand_in_counters before = driver->counters();
    vg_conv3d(vg_zeros(ctx, VG_F32, VG_SHAPE(1, 64, 66, 66, 66)),
              vg_zeros(ctx, VG_F32, VG_SHAPE(64, 64, 3, 3, 3)), VG_NONE, NULL);
    assert_int_equal(driver->counters().unaligned_gemms, before.unaligned_gemms);
    return driver->counters().gemms - before.gemms;
}

static void the_workspace_follows_the_size_of_the_memory_unless_it_is_set(void **state) {
    (void)state;
    const struct {
        const char *memory_mib;
        int64_t limit, workspace, tiles;
    } cases[] = {{"81559", 0, 0, 1},          {"24564", 0, 0, 4},          {"23000", 0, 0, 4},
                 {"81559", 8192 * mib, 0, 7}, {"8192", 81559 * mib, 0, 7}, {"400", 0, 0, 110},
                 {"81559", 0, 100 * mib, 18}, {"8192", 0, 2048 * mib, 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_context *ctx = open_gpu(cases[i].memory_mib, cases[i].limit);
        if (cases[i].workspace) vg_set_workspace_limit(ctx, cases[i].workspace);
        assert_int_equal(count_tiles(ctx), cases[i].tiles);
        expect_ok(ctx);
        vg_context_destroy(ctx);
    }
}

static void a_tile_that_does_not_fit_is_an_error_and_not_made_smaller(void **state) {
    (void)state;
    vg_context *ctx = open_gpu("81559", 0);
    driver->limit_memory(1024 * mib);
    int64_t tiles = count_tiles(ctx);
    driver->limit_memory(-1);
    assert_int_equal(tiles, 0);
    expect_error(ctx, VG_ERROR_MEMORY, "vg_set_workspace_limit", "1811939328 bytes");
    vg_context_destroy(ctx);
}

static int64_t bytes_of_planned_step(vg_context *ctx, int64_t memory_limit) {
    vg_survey survey = {
        .cases = 10, .channels = 1, .classes = 3, .spacing = {1, 1, 1}, .extent = {300, 300, 300}};
    vg_plan plan = {0};
    assert_true(vg_plan_complete(ctx, &plan, &survey, &(vg_plan_options){.memory_limit = memory_limit}));
    vg_context_destroy(ctx);
    return plan.batch * vg_plan_patch_bytes(&plan);
}

static void a_plan_takes_half_of_the_gpu_unless_it_is_given_a_limit(void **state) {
    (void)state;
    vg_context *cpu = vg_context_create(&(vg_context_options){.device = "cpu"}), *gpu = open_gpu("2048", 0);
    assert_true(vg_device_memory(NULL) == 0 && vg_device_memory(cpu) == 0 &&
                vg_device_memory(gpu) == 2048 * mib);
    assert_in_range(bytes_of_planned_step(cpu, 0), 3072 * mib, 4096 * mib);
    assert_in_range(bytes_of_planned_step(gpu, 0), 512 * mib, 1024 * mib);
    assert_in_range(bytes_of_planned_step(open_gpu("81559", 2048 * mib), 0), 512 * mib, 1024 * mib);
    assert_in_range(bytes_of_planned_step(open_gpu("81559", 0), 0), 4097 * mib, 8192 * mib);
    assert_in_range(bytes_of_planned_step(open_gpu("81559", 0), 256 * mib), 128 * mib, 256 * mib);
}

static void write_scans(void) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    static const char *const folders[] = {"scans", "scans/imagesTr", "scans/labelsTr"};
    for (int i = 0; i < COUNT_OF(folders); i++) assert_int_equal(mkdir(scratch_path(folders[i]).text, 0700), 0);
    for (int i = 0; i < 10; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%d.nii", folders[1 + i % 2], i / 2);
        vg_nifti_write(vg_randint(ctx, VG_U8, VG_SHAPE(48, 48, 48), 0, 2), scratch_path(name).text, NULL);
    }
    expect_ok(ctx);
    vg_context_destroy(ctx);
}

static outcome train(const char *memory_mib, const char *folder, const char *flag) {
    setenv("STAND_IN_MEMORY_MIB", memory_mib, 1);
    return RUN("voxgrad", "train", scratch_path("scans").text, "--out", scratch_path(folder).text, "--steps",
               "1", "--memory", "2", flag);
}

static void training_plans_for_the_gpus_memory_and_a_resumed_run_keeps_its_plan(void **state) {
    (void)state;
    write_scans();
    outcome roomy = train("81559", "roomy", NULL), tight = train("256", "tight", NULL),
            resumed = train("256", "roomy", "--resume");
    assert_true(roomy.status == 0 && strstr(roomy.err, "patch     48x48x48"));
    assert_true(tight.status == 0 && strstr(tight.err, "patch     ") &&
                !strstr(tight.err, "patch     48x48x48"));
    assert_true(resumed.status == 0 && strstr(resumed.err, "patch     48x48x48"));
}

int main(void) {
    driver = attach_stand_in();
    setenv("STAND_IN_DRY", "1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_step_aligns_every_product_and_uploads_its_labels_once_as_bytes),
        cmocka_unit_test(the_workspace_follows_the_size_of_the_memory_unless_it_is_set),
        cmocka_unit_test(a_tile_that_does_not_fit_is_an_error_and_not_made_smaller),
        cmocka_unit_test(a_plan_takes_half_of_the_gpu_unless_it_is_given_a_limit),
        cmocka_unit_test(training_plans_for_the_gpus_memory_and_a_resumed_run_keeps_its_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
