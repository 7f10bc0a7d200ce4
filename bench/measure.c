#include "bench/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double clock_seconds(void) {
    struct timespec reading;
    clock_gettime(CLOCK_MONOTONIC, &reading);
    return (double)reading.tv_sec + (double)reading.tv_nsec / 1e9;
}

double fastest_ms(effort least, bool (*run)(void *work), void *work) {
    double deadline = clock_seconds() + least.seconds, fastest = INFINITY;
    if (!run(work)) return NAN;
    double lap_start = clock_seconds();
    for (int laps = 0; laps < least.runs || lap_start < deadline; laps++) {
        if (!run(work)) return NAN;
        double lap_end = clock_seconds();
        fastest = fmin(fastest, lap_end - lap_start);
        lap_start = lap_end;
    }
    return 1000 * fastest;
}

// Not getrusage: its peak survives exec, so it can be that of whatever started this program.
double peak_rss_mib(void) {
    static const char key[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return NAN;
    double kib = NAN;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, key, strlen(key)) == 0) kib = strtod(line + strlen(key), NULL);
    fclose(status);
    return kib / 1024;
}
