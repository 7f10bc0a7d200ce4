// Contexts in a program that runs MPI itself, on two ranks.
#include <mpi.h>
#include <pthread.h>
#include <string.h>
#include <voxgrad/mpi.h>

static bool passed = true;

static vg_context *context_on(MPI_Comm ranks) {
    return vg_mpi_context_create(&(vg_mpi_options){{.device = "cpu", .threads = 1}, .communicator = &ranks});
}

static void expect_and_end(vg_context *ctx, const char *part) {
    bool matches = *part ? strstr(vg_error_message(ctx), part) != NULL : vg_ranks_meet(ctx);
    if (!matches) fprintf(stderr, "wanted \"%s\", but got \"%s\"\n", part, vg_error_message(ctx));
    passed &= matches;
    vg_context_destroy(ctx);
}

static void the_programs_error_handler_stays(void) {
    expect_and_end(context_on(MPI_COMM_WORLD), "");
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    if (handler != MPI_ERRORS_ARE_FATAL) fputs("the program's error handler has changed\n", stderr);
    passed &= handler == MPI_ERRORS_ARE_FATAL;
    MPI_Errhandler_free(&handler);
}

static void only_one_group_of_ranks_is_taken(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm between;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &between);
    expect_and_end(context_on(between), "intercommunicator");
    expect_and_end(context_on(MPI_COMM_NULL), "MPI_COMM_NULL");
    MPI_Comm_free(&between);
}

static void *meet_and_create(void *ctx) {
    vg_ranks_meet(ctx);
    expect_and_end(ctx, "only the thread that initialised MPI");
    expect_and_end(context_on(MPI_COMM_WORLD), "only the thread that initialised MPI");
    return NULL;
}

static void other_threads_are_refused(void) {
    pthread_t thread;
    bool ran = pthread_create(&thread, NULL, meet_and_create, context_on(MPI_COMM_WORLD)) == 0 &&
               pthread_join(thread, NULL) == 0;
    passed &= ran;
}

// MPICH has about 2,000. An MPI with many more is not put to the test.
static void running_out_of_communicators_is_an_error(void) {
    enum { MOST = 1 << 12 };
    static MPI_Comm copies[MOST];
    int count = 0;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    while (count < MOST && MPI_Comm_dup(MPI_COMM_SELF, &copies[count]) == MPI_SUCCESS) count++;
    if (count < MOST) expect_and_end(context_on(MPI_COMM_WORLD), "MPI_Comm_dup failed");
    while (count > 0) MPI_Comm_free(&copies[--count]);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    the_programs_error_handler_stays();
    only_one_group_of_ranks_is_taken();
    if (level == MPI_THREAD_FUNNELED) other_threads_are_refused();
    running_out_of_communicators_is_an_error();
    MPI_Finalize();
    expect_and_end(context_on(MPI_COMM_WORLD), "MPI is finalised");
    return !passed;
}
