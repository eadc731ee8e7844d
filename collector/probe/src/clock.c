// Clocks, in nanoseconds.
#include "probe.h"

#include <time.h>

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

// This is CUPTI's default clock too. Giving CUPTI another zeroes kernels' times from CUDA 12.6 to 13.0.
int64_t realtime_now(void) { return read_clock(CLOCK_REALTIME); }

int64_t monotonic_now(void) { return read_clock(CLOCK_MONOTONIC); }

void sleep_for(int64_t nanoseconds) {
    nanosleep(&(struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND}, NULL);
}
