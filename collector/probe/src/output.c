// A ring buffer of the frames that wait to be sent. Any thread may append to it.
#include "probe.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum {
    RING_SIZE = 16 << 20,
    RESERVED = 256 << 10, // for the frames that say what was lost
    MAX_NAME_SIZE = 64 << 10,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *ring;        // NULL between captures
static size_t written, sent; // bytes since the capture began
static _Atomic uint64_t dropped;
static uint64_t dropped_reported;

bool output_open(void) {
    void *memory = mmap(NULL, RING_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED) {
        return false;
    }
    if (!names_open()) {
        munmap(memory, RING_SIZE);
        return false;
    }
    dropped = dropped_reported = 0;
    pthread_mutex_lock(&lock);
    ring = memory;
    written = sent = 0;
    pthread_mutex_unlock(&lock);
    return true;
}

void output_close(void) {
    pthread_mutex_lock(&lock);
    uint8_t *memory = ring;
    ring = NULL;
    pthread_mutex_unlock(&lock);
    munmap(memory, RING_SIZE);
    names_close();
}

// ring_has_room reports whether a capture is running, and the ring has room for size bytes. The caller holds the lock.
static bool ring_has_room(size_t size) { return ring && written - sent + size <= RING_SIZE; }

// ring_append appends bytes to the ring. The caller holds the lock, and has checked that they fit.
static inline void ring_append(const void *bytes, size_t size) {
    size_t at = written % RING_SIZE;
    if (size <= RING_SIZE - at) {
        memcpy(ring + at, bytes, size);
    } else {
        memcpy(ring + at, bytes, RING_SIZE - at);
        memcpy(ring, (const uint8_t *)bytes + (RING_SIZE - at), size - (RING_SIZE - at));
    }
    written += size;
}

// ring_append_header appends the header of a frame whose payload has the given size.
static inline void ring_append_header(enum wire_type type, size_t size) {
    ring_append(&(struct wire_header){.type = type, .size = (uint32_t)size}, sizeof(struct wire_header));
}

// name_id returns a name's id, and first appends a Name frame if the agent does not know it yet.
static uint32_t name_id(const char *name) {
    uint32_t id;
    if (names_find(name, &id)) {
        return id;
    }
    size_t size = strlen(name);
    if (size > MAX_NAME_SIZE || names_exhausted()) {
        name = "(name not kept)";
        size = strlen(name);
        if (names_find(name, &id)) {
            return id;
        }
    }
    id = names_add(name, size);
    ring_append_header(WIRE_NAME, sizeof id + size);
    ring_append(&id, sizeof id);
    ring_append(name, size);
    return id;
}

// A lock's release waits for the stores before it, so taking it once for a few
// events, into memory that was fetched ahead, saves much of their cost.
void output_events(struct event *events, size_t count) {
    enum { PREFETCH_DISTANCE = 2048, CACHE_LINE = 64 };
    pthread_mutex_lock(&lock);
    for (struct event *e = events; e < events + count; e++) {
        if (!ring_has_room(RESERVED + MAX_NAME_SIZE)) {
            dropped++;
            continue;
        }
        size_t size = sizeof e->record + e->record.attributes_size;
        for (size_t offset = 0; offset <= size; offset += CACHE_LINE) {
            __builtin_prefetch(ring + (written + PREFETCH_DISTANCE + offset) % RING_SIZE, 1);
        }
        e->record.name = name_id(e->name);
        ring_append_header(WIRE_RECORDS, size);
        ring_append(e, size);
    }
    pthread_mutex_unlock(&lock);
}

void output_count_dropped(uint64_t records) { dropped += records; }

void output_frame(enum wire_type type, const void *payload, size_t size) {
    pthread_mutex_lock(&lock);
    if (ring_has_room(sizeof(struct wire_header) + size)) {
        ring_append_header(type, size);
        ring_append(payload, size);
    }
    pthread_mutex_unlock(&lock);
}

void output_warning(const char *id, const char *advice, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    struct text json = {0};
    text_add(&json, "{\"id\":\"%s\",\"message\":", id);
    text_add_json(&json, message);
    text_add(&json, ",\"advice\":");
    text_add_json(&json, advice);
    text_add(&json, "}");
    output_frame(WIRE_WARNING, json.bytes, json.size);
}

void output_report_dropped(void) {
    uint64_t total = dropped;
    if (total != dropped_reported) {
        output_frame(WIRE_DROPPED, &total, sizeof total);
        dropped_reported = total;
    }
}

// unsent_size returns the number of bytes in the ring.
static size_t unsent_size(void) {
    pthread_mutex_lock(&lock);
    size_t size = written - sent;
    pthread_mutex_unlock(&lock);
    return size;
}

bool output_pending(void) { return unsent_size() > 0; }

int64_t output_send(int socket) {
    size_t at = sent % RING_SIZE;
    size_t size = unsent_size();
    if (size == 0) {
        return 0;
    }
    size_t contiguous = size < RING_SIZE - at ? size : RING_SIZE - at;
    ssize_t taken = send(socket, ring + at, contiguous, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (taken < 0) {
        return errno == EAGAIN || errno == EINTR ? 0 : -1;
    }
    pthread_mutex_lock(&lock);
    sent += (size_t)taken;
    pthread_mutex_unlock(&lock);
    return taken;
}
