// Only the probe's thread flushes, so no two flushes ever overlap, which older
// CUPTI does not survive.
#include "probe.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DRAIN_TIME SECOND

struct tracing tracing;
struct cupti cupti;

// Kernels go on after copies and fills, and off before them: CUPTI leaks memory
// for a graph's copies and fills while their kinds are off.
static const int device_kinds[] = {KIND_MEMCPY, KIND_MEMSET, KIND_KERNEL, KIND_PEER_COPY};

static unsigned captures;
static bool canary_works, spoiled, whole_api_is_on;
static atomic_bool device_work_is_on;
static int64_t clock_gap; // between the wall clock and the monotonic one

static bool load_cupti(struct text *why_not) {
    if (cupti.version) {
        return true;
    }
    void *library = open_cupti(why_not);
    if (!library) {
        return false;
    }
    const char *missing = NULL;
#define LOAD(field, name) \
    if (!(cupti.field = (__typeof__(cupti.field))dlsym(library, name))) missing = name
    LOAD(enable_and_dump, "cuptiActivityEnableAndDump");
    LOAD(enable_driver_api, "cuptiActivityEnableDriverApi");
    LOAD(enable_runtime_api, "cuptiActivityEnableRuntimeApi");
    missing = NULL; // we can do without those
    LOAD(get_version, "cuptiGetVersion");
    LOAD(result_string, "cuptiGetResultString");
    LOAD(subscribe, "cuptiSubscribe");
    LOAD(unsubscribe, "cuptiUnsubscribe");
    LOAD(enable_domain, "cuptiEnableDomain");
    LOAD(callback_name, "cuptiGetCallbackName");
    LOAD(set_thread_id_type, "cuptiSetThreadIdType");
    LOAD(register_callbacks, "cuptiActivityRegisterCallbacks");
    LOAD(enable, "cuptiActivityEnable");
    LOAD(disable, "cuptiActivityDisable");
    LOAD(flush_all, "cuptiActivityFlushAll");
    LOAD(next_record, "cuptiActivityGetNextRecord");
    LOAD(dropped_records, "cuptiActivityGetNumDroppedRecords");
    LOAD(finalize, "cuptiFinalize");
    uint32_t version = 0;
    if (missing) {
        text_add(why_not, "its libcupti lacks %s", missing);
    } else if (cupti.get_version(&version) != 0 || version < VERSION_12_6) {
        text_add(why_not, "its CUPTI (API version %u) is older than CUDA 12.6, which the probe needs; try --engine-url", version);
    } else {
        cupti.version = version;
    }
    return cupti.version != 0;
}

static bool succeeded(int result, const char *action, struct text *why_not) {
    const char *text = NULL;
    if (result == RESULT_MULTIPLE_SUBSCRIBERS) {
        text_add(why_not, "another tool holds CUPTI: Nsight, a debugger, or a PyTorch profiler that has run in this process; try --engine-url");
    } else if (result != 0) {
        text_add(why_not, "CUPTI could not %s: %s (%d)", action, cupti.result_string(result, &text) == 0 && text ? text : "error", result);
    }
    return result == 0;
}

static bool launches_or_waits(const char *call) {
    static const char *const parts[] = {"Launch", "Memcpy", "Memset", "Synchronize", "StreamWait"};
    for (size_t i = 0; i < COUNT(parts); i++) {
        if (strstr(call, parts[i])) {
            return !strstr(call, "Node"); // those only build graphs
        }
    }
    return false;
}

static int switch_call(int domain, uint32_t callback, bool on) {
    int (*enable)(uint32_t, uint8_t) = domain == DOMAIN_DRIVER ? cupti.enable_driver_api : cupti.enable_runtime_api;
    return enable ? enable(callback, on) : -1;
}

// enable_calls leaves out the many queries that a framework makes between launches.
static void enable_calls(void) {
    bool any = false;
    for (int domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++) {
        for (uint32_t callback = 1; callback < MAX_CALLBACK_ID; callback++) {
            const char *name = NULL;
            if (cupti.callback_name(domain, callback, &name) == 0 && name && launches_or_waits(name)) {
                tracing.api_names[domain][callback] = name;
                any |= switch_call(domain, callback, true) == 0;
            }
        }
    }
    if ((whole_api_is_on = !any)) {
        cupti.enable(KIND_DRIVER);
        cupti.enable(KIND_RUNTIME);
    }
}

static void disable_calls(void) {
    for (int domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++) {
        for (uint32_t callback = 1; callback < MAX_CALLBACK_ID; callback++) {
            if (atomic_exchange(&tracing.api_names[domain][callback], NULL)) {
                switch_call(domain, callback, false);
            }
        }
    }
    if (whole_api_is_on) {
        cupti.disable(KIND_DRIVER);
        cupti.disable(KIND_RUNTIME);
    }
    whole_api_is_on = false;
}

void disable_device_work(void) {
    for (size_t i = COUNT(device_kinds); device_work_is_on && i-- > 0;) {
        cupti.disable(device_kinds[i]);
    }
    device_work_is_on = false;
}

// send_canary makes CUPTI write a record. If that never reaches us, another
// profiler has registered its callbacks over ours, which nothing else reveals.
static bool send_canary(void) {
    tracing.canaries = 0;
    bool sent = cupti.enable_and_dump && cupti.enable_and_dump(KIND_DEVICE) == 0;
    if (sent) {
        cupti.disable(KIND_DEVICE);
    }
    return sent;
}

static void reset_tracing(void) {
    tracing.untimed = tracing.unfinished = tracing.out_of_window = tracing.unreadable = 0;
    tracing.foreign_buffers = tracing.unlinked = 0;
    tracing.flush = ORDINARY;
    tracing.worked_on = tracing.short_of_buffers = spoiled = false;
    tracing.unlink_graphs = captures > 0 && cupti.version < VERSION_13_1_UPDATE_1;
    tracing.began = realtime_now();
    tracing.ended = INT64_MAX;
    clock_gap = tracing.began - monotonic_now();
}

bool tracing_start(bool device_only, struct text *why_not) {
    if (!cuda_is_initialised()) { // CUPTI 13.2 crashes if it is called any earlier
        text_add(why_not, "it has not initialised CUDA");
        return false;
    }
    if (!load_cupti(why_not) || !succeeded(subscribe(), "attach", why_not)) {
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
    bool ok = succeeded(cupti.register_callbacks(buffer_requested, buffer_completed), "take buffers", why_not);
    tracing.recording = device_work_is_on = ok;
    if ((canary_works = ok && send_canary())) {
        cupti.flush_all(0);
        canary_works = tracing.canaries > 0;
    }
    if (ok && !device_only) { // first, so that no work lacks its launch
        enable_calls();
    }
    for (size_t i = 0; ok && i < COUNT(device_kinds); i++) {
        ok = succeeded(cupti.enable(device_kinds[i]), "trace the GPU", why_not);
    }
    if (!ok) {
        tracing_release(false);
        return false;
    }
    captures++;
    tracing.nvtx = device_only ? 0 : captures;
    return true;
}

static void count_cupti_drops(void) {
    size_t dropped = 0;
    if (cupti.dropped_records(NULL, 0, &dropped) == 0) { // which resets it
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

static void warn_of_losses(bool lost_callbacks) {
    int unreturned = buffers_awaited();
    spoiled = lost_callbacks || unreturned > 0 || tracing.foreign_buffers > 0;
    if (spoiled || tracing.out_of_window > 0) {
        output_warning("capture-spoiled", "Stop the other profiler, such as the engine's /start_profile, and attach again.",
                       "another profiler seems to have used CUPTI too, so events are missing (callbacks %s, %d buffers kept, "
                       "%" PRIu64 " foreign buffers, %" PRIu64 " records timed outside the capture)",
                       lost_callbacks ? "taken" : "not seen to be taken", unreturned, tracing.foreign_buffers, tracing.out_of_window);
    }
    if (tracing.untimed > 0) {
        output_warning("zero-timestamps", "CUPTI needs spare GPU memory. Leave the engine a little less, or record for a shorter time.",
                       "%" PRIu64 " records had no timestamps and are left out", tracing.untimed);
    }
    if (tracing.unfinished > 0 && !tracing.worked_on) { // or they are simply the newest work
        output_warning("unfinished-records", "If the worker is stuck, a kernel may be waiting for another rank.",
                       "%" PRIu64 " operations had not finished a second after the capture, and are left out", tracing.unfinished);
    }
    if (tracing.unreadable > 0) {
        output_warning("unreadable-records", "This CUPTI may be newer than the probe knows; --engine-url does not depend on it.",
                       "%" PRIu64 " records or buffers of CUPTI version %u made no sense, and are left out", tracing.unreadable, cupti.version);
    }
    if (tracing.unlinked > 0) {
        output_warning("graph-launches-unlinked", "CUDA 13.1 Update 1 fixes this. Before that, only a worker's first capture has the links.",
                       "%" PRIu64 " graph nodes are timed but not linked to their launch, which this CUPTI gets wrong after a first capture",
                       tracing.unlinked);
    }
    int64_t step = realtime_now() - monotonic_now() - clock_gap;
    if (llabs(step) > 50 * MILLISECOND) { // less could be this thread waiting between the two readings
        output_warning("clock-step", "Record again once the host's clock has settled.",
                       "the wall clock was set by %" PRId64 " ms during the capture, which distorts its times", step / MILLISECOND);
    }
}

// tracing_finish collects what the capture has still to deliver.
void tracing_finish(void (*while_waiting)(void)) {
    tracing.nvtx = 0;
    bool canary_sent = canary_works && send_canary();
    tracing.ended = realtime_now();
    // Older CUPTI can deadlock here. There, tracing runs on until it is finalized.
    if (cupti.version >= VERSION_13_0_UPDATE_1) {
        disable_device_work();
    }
    buffers_await_those_lent();
    for (int64_t deadline = monotonic_now() + DRAIN_TIME; cupti.flush_all(0) == 0 && buffers_awaited() > 0 && monotonic_now() < deadline;) {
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
    if (spoiled || (setting && strcmp(setting, "0") == 0) || !finalize_at_next_launch()) {
        disable_device_work();
        cupti.flush_all(FLUSH_FORCED);
        unsubscribe();
    }
}

void forget_device_work(void) { device_work_is_on = false; }
