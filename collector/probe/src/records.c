#include "probe.h"

#include <string.h>

// Work that was queued before a capture can start a little before it. A time
// further out comes from a clock that another profiler gave CUPTI.
#define WINDOW_MARGIN (60 * SECOND)

struct window {
    int64_t earliest, latest, cutoff;
    bool awaited;
};

#define APPEND(at, literal) ((char *)memcpy(at, literal, sizeof literal - 1) + sizeof literal - 1)

// append_number is here because snprintf would triple the cost of a record.
static inline char *append_number(char *at, uint32_t number) {
    int digits = 1;
    for (uint64_t limit = 10; number >= limit; limit *= 10) {
        digits++;
    }
    for (int i = digits - 1; i >= 0; i--, number /= 10) {
        at[i] = (char)('0' + number % 10);
    }
    return at + digits;
}

static inline char *append_triple(char *at, const uint32_t values[3]) {
    at = APPEND(append_number(at, values[0]), ",");
    at = APPEND(append_number(at, values[1]), ",");
    return append_number(at, values[2]);
}

// set_times returns false for a record that must be left out, and counts why.
static bool set_times(struct wire_record *out, uint64_t start, uint64_t end, const struct window *window) {
    if (start == 0 || end == 0) {
        if (!session.forcing) {
            session.untimed++;
        } else if (window->awaited) { // later buffers hold only work from after the capture
            session.unfinished++;
        }
        return false;
    }
    if (start < (uint64_t)window->earliest || end > (uint64_t)window->latest || end < start) {
        session.out_of_window++;
        return false;
    }
    out->start = (int64_t)start;
    out->duration = (int64_t)(end - start);
    return out->start <= window->cutoff;
}

struct placement {
    uint32_t device, stream, correlation, graph;
};

// emit_device_work takes attributes that still lack their closing brace, or are empty.
static void emit_device_work(struct wire_record *out, struct placement at, const char *name, char *attributes, char *end) {
    out->fields |= WIRE_HAS_DEVICE | WIRE_HAS_STREAM;
    out->device = at.device;
    out->stream = at.stream;
    out->correlation = at.correlation;
    if (at.graph && session.unlink_graphs) {
        session.unlinked++;
    } else if (at.correlation) {
        out->fields |= WIRE_HAS_CORRELATION;
    }
    if (at.graph) {
        *end = end == attributes ? '{' : ',';
        end = append_number(APPEND(end + 1, "\"graph\":"), at.graph);
    }
    if (end != attributes) {
        *end++ = '}';
    }
    out->attributes_size = (uint16_t)(end - attributes);
    output_event(out, name, attributes);
}

static void translate_kernel(const struct kernel_record *in, const struct window *window) {
    struct wire_record out = {.kind = WIRE_KERNEL};
    if (!set_times(&out, in->start, in->end, window)) {
        return;
    }
    // Every real launch passes this. If a later CUPTI moves its fields, the name would be a wild pointer.
    if (in->block[0] - 1 >= 1 << 16 || in->block[1] - 1 >= 1 << 16 || in->block[2] - 1 >= 1 << 16 || in->grid[0] == 0) {
        session.unreadable++;
        return;
    }
    char attributes[192];
    char *end = append_triple(APPEND(attributes, "{\"grid\":["), in->grid);
    end = append_triple(APPEND(end, "],\"block\":["), in->block);
    end = append_number(APPEND(end, "],\"registers\":"), in->registers);
    end = append_number(APPEND(end, ",\"shared_bytes\":"), in->static_shared + in->dynamic_shared);
    struct placement at = {in->device, in->stream, in->correlation, in->graph};
    emit_device_work(&out, at, in->name ? in->name : "", attributes, end);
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

static void translate_memory(const struct memory_record *in, const struct window *window) {
    bool copy = in->kind == KIND_MEMCPY;
    struct wire_record out = {.kind = copy ? WIRE_MEMCPY : WIRE_MEMSET, .fields = WIRE_HAS_AMOUNT, .amount = in->bytes};
    char attributes[32];
    if (set_times(&out, in->start, in->end, window)) {
        struct placement at = {in->device, in->stream, in->correlation, in->graph};
        emit_device_work(&out, at, copy ? copy_name(in) : "Memset (Device)", attributes, attributes);
    }
}

static void translate_peer_copy(const struct peer_copy_record *in, const struct window *window) {
    struct wire_record out = {.kind = WIRE_MEMCPY, .fields = WIRE_HAS_AMOUNT, .amount = in->bytes};
    char attributes[96];
    if (set_times(&out, in->start, in->end, window)) {
        char *end = append_number(APPEND(attributes, "{\"from_device\":"), in->source_device);
        end = append_number(APPEND(end, ",\"to_device\":"), in->destination_device);
        struct placement at = {in->device, in->stream, in->correlation, in->graph};
        emit_device_work(&out, at, "Memcpy PtoP (Device -> Device)", attributes, end);
    }
}

static void translate_call(const struct api_record *in, const struct window *window) {
    int domain = in->kind == KIND_DRIVER ? DOMAIN_DRIVER : DOMAIN_RUNTIME;
    const char *name = in->callback < MAX_CALLBACK_ID ? session.api_names[domain][in->callback] : NULL;
    struct wire_record out = {
        .kind = WIRE_LAUNCH,
        .fields = WIRE_HAS_THREAD | WIRE_HAS_CORRELATION,
        .thread = in->thread,
        .correlation = in->correlation,
    };
    if (name && set_times(&out, in->start, in->end, window)) {
        output_event(&out, name, "");
    }
}

void translate_buffer(uint8_t *buffer, size_t used, bool awaited) {
    struct window window = {session.began - WINDOW_MARGIN, realtime_now() + WINDOW_MARGIN, session.ended, awaited};
    void *record = NULL;
    int result = RESULT_END_OF_BUFFER;
    while (used > 0 && (result = cupti.next_record(buffer, used, &record)) == 0) {
        switch (*(uint32_t *)record) {
        case KIND_KERNEL:
            translate_kernel(record, &window);
            break;
        case KIND_MEMCPY:
        case KIND_MEMSET:
            translate_memory(record, &window);
            break;
        case KIND_PEER_COPY:
            translate_peer_copy(record, &window);
            break;
        case KIND_DRIVER:
        case KIND_RUNTIME:
            translate_call(record, &window);
            break;
        case KIND_DEVICE:
            session.canaries++;
            break;
        default:
            break;
        }
    }
    if (result != RESULT_END_OF_BUFFER && !session.forcing) { // a forced flush may end in half a record
        session.unreadable++;
    }
}
