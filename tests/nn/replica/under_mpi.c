// Runs every scenario as one of mpirun's ranks.
#include <voxgrad/mpi.h>

#include "tests/nn/replica/scenarios.h"

int main(void) {
    vg_context *ctx = vg_mpi_context_create(NULL);
    bool passed = vg_rank_count(ctx) > 1 && vg_ranks_on_machine(ctx) == vg_rank_count(ctx);
    if (!passed) fprintf(stderr, "needs two ranks or more, on one machine. %s\n", vg_error_message(ctx));
    const scenario *lists[] = {protocol_scenarios, training_scenarios};
    for (int i = 0; i < 2 && vg_rank_count(ctx) > 1; i++)
        for (const scenario *next = lists[i]; next->name; next++) {
            if (vg_own_rank(ctx) == 0)
                printf("%s, on %d ranks and %s\n", next->name, vg_rank_count(ctx), vg_device_name(ctx));
            passed &= run_scenario(ctx, next);
        }
    vg_context_destroy(ctx);
    return !passed;
}
