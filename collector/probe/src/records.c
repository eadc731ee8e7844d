// Translates CUPTI's records into those of the worker protocol. Each translate_
// function fills out and returns true, or returns false for a record that is left out.
#include "probe.h"

#include <string.h>

// Work that was queued before a capture can start a little before it. A time
// further out comes from a clock that another profiler gave CUPTI.
#define WINDOW_MARGIN (60 * SECOND)

// A window says which times in one buffer belong to the capture.
struct window {
    int64_t earliest, latest; // A record outside these times comes from another clock.
    int64_t cutoff;           // Work that starts after this is not part of the capture.
    bool awaited;             // CUPTI held this buffer when the capture ended.
};

// begin_event sets an event's kind and times. It returns false for a record that must be left out, and counts why.
static bool begin_event(struct event *out, uint8_t kind, uint64_t start, uint64_t end, const struct window *window) {
    if (start == 0 || end == 0) {
        if (tracing.flush == ORDINARY) {
            tracing.untimed++;
        } else if (tracing.flush == FORCED_FOR_BUFFERS) {
            output_count_dropped(1);
        } else if (window->awaited) { // Later buffers hold only work from after the capture.
            tracing.unfinished++;
        }
        return false;
    }
    if (start < (uint64_t)window->earliest || end > (uint64_t)window->latest || end < start) {
        tracing.out_of_window++;
        return false;
    }
    out->record = (struct wire_record){.kind = kind, .start = (int64_t)start, .duration = (int64_t)(end - start)};
    bool after_capture = (int64_t)start > window->cutoff;
    if (after_capture && kind != WIRE_LAUNCH) {
        tracing.device_made_progress = true;
    }
    return !after_capture;
}

// These are the fields that all of CUPTI's records of device work share.
struct device_ids {
    uint32_t device, stream, correlation, graph;
};

// finish_device_event sets the name and the ids of device work, and returns true. The first details_size bytes of
// the details are sent as numbers, which the agent turns into text.
static inline bool finish_device_event(struct event *out, struct device_ids ids, const char *name,
                                       size_t details_size) {
    out->name = name;
    out->details.graph = ids.graph;
    out->record.attributes_size = (uint16_t)details_size;
    out->record.fields |= WIRE_HAS_DEVICE | WIRE_HAS_STREAM | WIRE_HAS_DETAILS;
    out->record.device = ids.device;
    out->record.stream = ids.stream;
    out->record.correlation = ids.correlation;
    if (ids.graph && tracing.unlink_graphs) {
        tracing.unlinked++;
    } else if (ids.correlation) {
        out->record.fields |= WIRE_HAS_CORRELATION;
    }
    return true;
}

#define DEVICE_IDS(in) ((struct device_ids){(in)->device, (in)->stream, (in)->correlation, (in)->graph})

// set_bytes stores the size of a memcpy or a memset.
static void set_bytes(struct event *out, uint64_t bytes) {
    out->record.fields |= WIRE_HAS_AMOUNT;
    out->record.amount = bytes;
}

// has_plausible_shape is true of every real launch. It detects a later CUPTI that has
// moved the record's fields, where the name would be a wild pointer.
static inline bool has_plausible_shape(const struct kernel_record *in) {
    enum { MAX_BLOCK_SIZE = 1 << 16 };
    for (size_t i = 0; i < COUNT(in->block); i++) {
        if (in->block[i] == 0 || in->block[i] > MAX_BLOCK_SIZE) {
            return false;
        }
    }
    return in->grid[0] != 0;
}

static bool translate_kernel(struct event *out, const struct kernel_record *in, const struct window *window) {
    if (!begin_event(out, WIRE_KERNEL, in->start, in->end, window)) {
        return false;
    }
    if (!has_plausible_shape(in)) {
        tracing.unreadable++;
        return false;
    }
    memcpy(out->details.kernel.grid, in->grid, sizeof in->grid);
    memcpy(out->details.kernel.block, in->block, sizeof in->block);
    out->details.kernel.registers = in->registers;
    out->details.kernel.shared_bytes = in->static_shared + in->dynamic_shared;
    return finish_device_event(out, DEVICE_IDS(in), in->name ? in->name : "", sizeof out->details);
}

// memcpy_name names a copy by its direction and its kind of host memory, as PyTorch's profiler does.
static const char *memcpy_name(const struct memory_record *in) {
    enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, DEVICE_TO_DEVICE = 8, PAGEABLE = 1, PINNED = 2 };
    static const char *const by_direction[] = {
        "Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA", "Memcpy AtoH", "Memcpy AtoA",
        "Memcpy AtoD", "Memcpy DtoA", "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP",
    };
    // Pageable memory is worth naming: such a copy stalls the host.
    if (in->direction == HOST_TO_DEVICE && (in->source == PAGEABLE || in->source == PINNED)) {
        return in->source == PINNED ? "Memcpy HtoD (Pinned -> Device)" : "Memcpy HtoD (Pageable -> Device)";
    }
    if (in->direction == DEVICE_TO_HOST && (in->destination == PAGEABLE || in->destination == PINNED)) {
        return in->destination == PINNED ? "Memcpy DtoH (Device -> Pinned)" : "Memcpy DtoH (Device -> Pageable)";
    }
    if (in->direction == DEVICE_TO_DEVICE) {
        return "Memcpy DtoD (Device -> Device)";
    }
    return by_direction[in->direction < COUNT(by_direction) ? in->direction : 0];
}

// translate_memory handles a memcpy within one device or with the host, and a memset.
static bool translate_memory(struct event *out, const struct memory_record *in, const struct window *window) {
    bool is_memcpy = in->kind == KIND_MEMCPY;
    if (!begin_event(out, is_memcpy ? WIRE_MEMCPY : WIRE_MEMSET, in->start, in->end, window)) {
        return false;
    }
    set_bytes(out, in->bytes);
    return finish_device_event(out, DEVICE_IDS(in), is_memcpy ? memcpy_name(in) : "Memset (Device)",
                               sizeof out->details.graph);
}

static bool translate_peer_copy(struct event *out, const struct peer_copy_record *in, const struct window *window) {
    if (!begin_event(out, WIRE_MEMCPY, in->start, in->end, window)) {
        return false;
    }
    set_bytes(out, in->bytes);
    out->details.peers.from = in->source_device;
    out->details.peers.to = in->destination_device;
    return finish_device_event(out, DEVICE_IDS(in), "Memcpy PtoP (Device -> Device)",
                               sizeof out->details.graph + sizeof out->details.peers);
}

// translate_call handles a call of the driver or the runtime. It leaves out those that enable_calls did not choose.
static bool translate_call(struct event *out, const struct api_record *in, const struct window *window) {
    int domain = in->kind == KIND_DRIVER ? DOMAIN_DRIVER : DOMAIN_RUNTIME;
    out->name = in->callback < MAX_CALLBACK_ID ? tracing.api_names[domain][in->callback] : NULL;
    if (!out->name || !begin_event(out, WIRE_LAUNCH, in->start, in->end, window)) {
        return false;
    }
    out->record.fields = WIRE_HAS_THREAD | WIRE_HAS_CORRELATION;
    out->record.thread = in->thread;
    out->record.correlation = in->correlation;
    return true;
}

// translate_record handles a record of any kind. A device record is a canary, and is only counted.
static bool translate_record(struct event *out, const void *record, const struct window *window) {
    switch (*(const uint32_t *)record) {
    case KIND_KERNEL:
        return translate_kernel(out, record, window);
    case KIND_MEMCPY:
    case KIND_MEMSET:
        return translate_memory(out, record, window);
    case KIND_PEER_COPY:
        return translate_peer_copy(out, record, window);
    case KIND_DRIVER:
    case KIND_RUNTIME:
        return translate_call(out, record, window);
    case KIND_DEVICE:
        tracing.canaries++;
        return false;
    default:
        return false;
    }
}

void translate_buffer(uint8_t *buffer, size_t used, bool awaited) {
    struct window window = {tracing.began - WINDOW_MARGIN, realtime_now() + WINDOW_MARGIN, tracing.ended, awaited};
    struct event events[16]; // They are output in batches, to take the lock less often.
    size_t count = 0;
    void *record = NULL;
    int result = RESULT_END_OF_BUFFER;
    while (used > 0) {
        result = cupti.next_record(buffer, used, &record);
        if (result != 0) {
            break;
        }
        count += translate_record(&events[count], record, &window);
        if (count == COUNT(events)) {
            output_events(events, count);
            count = 0;
        }
    }
    output_events(events, count);
    if (result != RESULT_END_OF_BUFFER && tracing.flush == ORDINARY) {
        tracing.unreadable++;
    }
}
