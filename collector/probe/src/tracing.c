// One capture's use of CUPTI, from start to release. Only the probe's thread flushes,
// because older CUPTI does not survive two flushes that overlap.
#include "probe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// How long the end of a capture waits for device work that is still running.
#define DRAIN_TIME SECOND
// A smaller change between the two clocks could be this thread waiting between its two readings.
#define MIN_CLOCK_STEP (50 * MILLISECOND)

static unsigned capture_count;
static bool canary_works;     // A canary came back at the start, so a lost one at the end means something.
static bool cupti_was_shared; // Another profiler used CUPTI during this capture.
static int64_t clock_offset;  // the wall clock less the monotonic clock, at the start

// send_canary makes CUPTI write a test record, and reports whether it could. If that record never reaches us,
// another profiler has registered its callbacks over ours, which nothing else reveals.
static bool send_canary(void) {
    tracing.canaries = 0;
    bool sent = cupti.enable_and_dump && cupti.enable_and_dump(KIND_DEVICE) == 0;
    if (sent) {
        cupti.disable(KIND_DEVICE);
    }
    return sent;
}

// reset_tracing clears the shared state for a new capture, and notes when that begins.
static void reset_tracing(void) {
    tracing.untimed = tracing.unfinished = tracing.out_of_window = tracing.unreadable = 0;
    tracing.foreign_buffers = tracing.unlinked = 0;
    tracing.flush = ORDINARY;
    tracing.device_made_progress = tracing.short_of_buffers = false;
    cupti_was_shared = false;
    tracing.unlink_graphs = capture_count > 0 && cupti.version < VERSION_13_1_UPDATE_1;
    tracing.began = realtime_now();
    tracing.ended = INT64_MAX;
    clock_offset = tracing.began - monotonic_now();
}

bool tracing_start(bool device_only, struct text *why_not) {
    if (!cuda_is_initialised()) { // CUPTI 13.2 crashes if it is called any earlier
        text_add(why_not, "it has not initialised CUDA");
        return false;
    }
    if (!load_cupti(why_not) || !cupti_succeeded(subscribe(), "attach", why_not)) {
        return false;
    }
    if (!buffers_open()) {
        text_add(why_not, "it is out of memory");
        unsubscribe();
        return false;
    }
    reset_tracing();
    dump_open();
    cupti.set_thread_id_type(THREAD_ID_SYSTEM);
    // Each capture registers anew, since PyTorch's profiler does so too.
    bool ok = cupti_succeeded(cupti.register_callbacks(buffer_requested, buffer_completed), "take buffers", why_not);
    tracing.recording = ok;
    canary_works = ok && send_canary();
    if (canary_works) {
        cupti.flush_all(0);
        canary_works = tracing.canaries > 0;
    }
    if (ok && !device_only) { // Calls come first, so that no device work lacks its launch.
        enable_calls();
    }
    if (!ok || !enable_device_work(why_not)) {
        tracing_release(false);
        return false;
    }
    capture_count++;
    tracing.nvtx = device_only ? 0 : capture_count;
    return true;
}

// count_cupti_drops adds the records that CUPTI itself has dropped to our count.
static void count_cupti_drops(void) {
    size_t dropped = 0;
    if (cupti.dropped_records(NULL, 0, &dropped) == 0) { // Reading the count resets it.
        output_count_dropped(dropped);
    }
}

void tracing_flush(void) {
    // Forcing loses the unfinished records, but wins the pool back.
    tracing.flush = atomic_exchange(&tracing.short_of_buffers, false) ? FORCED_FOR_BUFFERS : ORDINARY;
    cupti.flush_all(tracing.flush == ORDINARY ? 0 : FLUSH_FORCED);
    tracing.flush = ORDINARY;
    count_cupti_drops();
}

// warn_of_losses sends a warning for each way in which the capture is incomplete or distorted. lost_callbacks says
// that the last canary did not come back.
static void warn_of_losses(bool lost_callbacks) {
    int unreturned = buffers_awaited_count();
    cupti_was_shared = lost_callbacks || unreturned > 0 || tracing.foreign_buffers > 0;
    if (cupti_was_shared || tracing.out_of_window > 0) {
        output_warning(
            "capture-spoiled", "Stop the other profiler, such as the engine's /start_profile, and attach again.",
            "another profiler seems to have used CUPTI too, so events are missing (callbacks %s, %d buffers kept, "
            "%" PRIu64 " foreign buffers, %" PRIu64 " records timed outside the capture)",
            lost_callbacks ? "taken" : "not seen to be taken", unreturned, tracing.foreign_buffers,
            tracing.out_of_window);
    }
    if (tracing.untimed > 0) {
        output_warning("zero-timestamps",
                       "CUPTI needs spare GPU memory. Leave the engine a little less, or record for a shorter time.",
                       "%" PRIu64 " records had no timestamps and are left out", tracing.untimed);
    }
    if (tracing.unfinished > 0 && !tracing.device_made_progress) { // Otherwise they are simply the newest work.
        output_warning("unfinished-records", "If the worker is stuck, a kernel may be waiting for another rank.",
                       "%" PRIu64 " operations had not finished a second after the capture, and are left out",
                       tracing.unfinished);
    }
    if (tracing.unreadable > 0) {
        output_warning("unreadable-records",
                       "This CUPTI may be newer than the probe knows; --engine-url does not depend on it.",
                       "%" PRIu64 " records or buffers of CUPTI version %u made no sense, and are left out",
                       tracing.unreadable, cupti.version);
    }
    if (tracing.unlinked > 0) {
        output_warning(
            "graph-launches-unlinked",
            "CUDA 13.1 Update 1 fixes this. Before that, only a worker's first capture has the links.",
            "%" PRIu64
            " graph nodes are timed but not linked to their launch, which this CUPTI gets wrong after a first capture",
            tracing.unlinked);
    }
    int64_t step = realtime_now() - monotonic_now() - clock_offset;
    if (llabs(step) > MIN_CLOCK_STEP) {
        output_warning("clock-step", "Record again once the host's clock has settled.",
                       "the wall clock was set by %" PRId64 " ms during the capture, which distorts its times",
                       step / MILLISECOND);
    }
}

void tracing_finish(void (*while_waiting)(void)) {
    tracing.nvtx = 0;
    bool canary_sent = canary_works && send_canary();
    tracing.ended = realtime_now();
    // Older CUPTI can deadlock here. There, tracing runs on until it is finalized.
    if (cupti.version >= VERSION_13_0_UPDATE_1) {
        disable_device_work();
    }
    buffers_mark_awaited();
    int64_t deadline = monotonic_now() + DRAIN_TIME;
    while (cupti.flush_all(0) == 0 && buffers_awaited_count() > 0 && monotonic_now() < deadline) {
        while_waiting();
    }
    tracing.flush = FORCED_AT_END;
    cupti.flush_all(FLUSH_FORCED);
    count_cupti_drops();
    tracing.recording = false;
    warn_of_losses(canary_sent && tracing.canaries == 0);
}

void tracing_release(bool process_is_exiting) {
    tracing.recording = false;
    if (process_is_exiting) {
        return;
    }
    disable_calls();
    buffers_trim(false);
    // Finalizing would pull CUPTI out from under another profiler.
    const char *setting = secure_getenv("KERNELIGHT_PROBE_FINALIZE");
    bool user_forbids = setting && strcmp(setting, "0") == 0;
    if (cupti_was_shared || user_forbids || !finalize_at_next_launch()) {
        disable_device_work();
        cupti.flush_all(FLUSH_FORCED);
        unsubscribe();
    }
}
