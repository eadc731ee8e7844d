#include "probe.h"

#include <string.h>

// Work that was queued before a capture can start a little before it. A time
// further out comes from a clock that another profiler gave CUPTI.
#define WINDOW_MARGIN (60 * SECOND)

struct window {
    int64_t earliest, latest, cutoff;
    bool awaited;
};

// begin_event returns false for a record that must be left out, and counts why.
static bool begin_event(struct event *out, uint8_t kind, uint64_t start, uint64_t end, const struct window *window) {
    if (start == 0 || end == 0) {
        if (tracing.flush == ORDINARY) {
            tracing.untimed++;
        } else if (tracing.flush == FORCED_FOR_BUFFERS) {
            output_count_dropped(1);
        } else if (window->awaited) { // later buffers hold only work from after the capture
            tracing.unfinished++;
        }
        return false;
    }
    if (start < (uint64_t)window->earliest || end > (uint64_t)window->latest || end < start) {
        tracing.out_of_window++;
        return false;
    }
    out->record = (struct wire_record){.kind = kind, .start = (int64_t)start, .duration = (int64_t)(end - start)};
    bool late = (int64_t)start > window->cutoff;
    if (late && kind != WIRE_LAUNCH) {
        tracing.worked_on = true;
    }
    return !late;
}

struct placement {
    uint32_t device, stream, correlation, graph;
};

// end_device_work sends the first so many bytes of the details, as numbers: the agent makes them text.
static inline bool end_device_work(struct event *out, struct placement at, const char *name, size_t details_size) {
    out->name = name;
    out->details.graph = at.graph;
    out->record.attributes_size = (uint16_t)details_size;
    out->record.fields |= WIRE_HAS_DEVICE | WIRE_HAS_STREAM | WIRE_HAS_DETAILS;
    out->record.device = at.device;
    out->record.stream = at.stream;
    out->record.correlation = at.correlation;
    if (at.graph && tracing.unlink_graphs) {
        tracing.unlinked++;
    } else if (at.correlation) {
        out->record.fields |= WIRE_HAS_CORRELATION;
    }
    return true;
}

#define PLACEMENT(in) ((struct placement){(in)->device, (in)->stream, (in)->correlation, (in)->graph})

static void set_bytes(struct event *out, uint64_t bytes) {
    out->record.fields |= WIRE_HAS_AMOUNT;
    out->record.amount = bytes;
}

static bool translate_kernel(struct event *out, const struct kernel_record *in, const struct window *window) {
    if (!begin_event(out, WIRE_KERNEL, in->start, in->end, window)) {
        return false;
    }
    // Every real launch passes this. If a later CUPTI moves its fields, the name would be a wild pointer.
    if (in->block[0] - 1 >= 1 << 16 || in->block[1] - 1 >= 1 << 16 || in->block[2] - 1 >= 1 << 16 || in->grid[0] == 0) {
        tracing.unreadable++;
        return false;
    }
    memcpy(out->details.kernel.grid, in->grid, sizeof in->grid);
    memcpy(out->details.kernel.block, in->block, sizeof in->block);
    out->details.kernel.registers = in->registers;
    out->details.kernel.shared_bytes = in->static_shared + in->dynamic_shared;
    return end_device_work(out, PLACEMENT(in), in->name ? in->name : "", sizeof out->details);
}

static const char *copy_name(const struct memory_record *in) {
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

static bool translate_memory(struct event *out, const struct memory_record *in, const struct window *window) {
    bool copy = in->kind == KIND_MEMCPY;
    if (!begin_event(out, copy ? WIRE_MEMCPY : WIRE_MEMSET, in->start, in->end, window)) {
        return false;
    }
    set_bytes(out, in->bytes);
    return end_device_work(out, PLACEMENT(in), copy ? copy_name(in) : "Memset (Device)", sizeof out->details.graph);
}

static bool translate_peer_copy(struct event *out, const struct peer_copy_record *in, const struct window *window) {
    if (!begin_event(out, WIRE_MEMCPY, in->start, in->end, window)) {
        return false;
    }
    set_bytes(out, in->bytes);
    out->details.peers.from = in->source_device;
    out->details.peers.to = in->destination_device;
    return end_device_work(out, PLACEMENT(in), "Memcpy PtoP (Device -> Device)", sizeof out->details.graph + sizeof out->details.peers);
}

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

static bool translate(struct event *out, const void *record, const struct window *window) {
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
    struct event events[16];
    size_t count = 0;
    void *record = NULL;
    int result = RESULT_END_OF_BUFFER;
    while (used > 0 && (result = cupti.next_record(buffer, used, &record)) == 0) {
        if ((count += translate(&events[count], record, &window)) == COUNT(events)) {
            output_events(events, count);
            count = 0;
        }
    }
    output_events(events, count);
    if (result != RESULT_END_OF_BUFFER && tracing.flush == ORDINARY) {
        tracing.unreadable++;
    }
}
