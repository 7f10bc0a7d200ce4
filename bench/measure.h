// The stopwatch and the memory gauge. The oneDNN peer uses them too, so both sides are timed alike.
#ifndef VG_BENCH_MEASURE_H
#define VG_BENCH_MEASURE_H

#include <stdbool.h>

// The least that is spent on one measurement: timed runs, and seconds with the warm-up.
typedef struct effort {
    int runs;
    double seconds;
} effort;

#define KERNEL_EFFORT ((effort){.runs = 3, .seconds = 0.25})
#define TURN_EFFORT ((effort){.runs = 1, .seconds = 0.03})
#define GEMV_EFFORT ((effort){.runs = 3, .seconds = 0.5})
#define NETWORK_EFFORT ((effort){.runs = 2, .seconds = 0.7})
#define STEP_EFFORT ((effort){.runs = 6})

// Since some fixed moment.
double clock_seconds(void);

// The shortest time of `run(work)` after one call as a warm-up; NaN as soon as a call returns false.
double fastest_ms(effort least, bool (*run)(void *work), void *work);

// The most memory that this program has had resident; NaN if the system does not tell.
double peak_rss_mib(void);

#endif
