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
static uint8_t *ring; // NULL between captures
static size_t written, sent;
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

static bool fits(size_t size) { return ring && written - sent + size <= RING_SIZE; }

static inline void put(const void *bytes, size_t size) {
    size_t at = written % RING_SIZE;
    if (size <= RING_SIZE - at) {
        memcpy(ring + at, bytes, size);
    } else {
        memcpy(ring + at, bytes, RING_SIZE - at);
        memcpy(ring, (const uint8_t *)bytes + (RING_SIZE - at), size - (RING_SIZE - at));
    }
    written += size;
}

static inline void put_header(enum wire_type type, size_t size) {
    put(&(struct wire_header){.type = type, .size = (uint32_t)size}, sizeof(struct wire_header));
}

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
    put_header(WIRE_NAME, sizeof id + size);
    put(&id, sizeof id);
    put(name, size);
    return id;
}

// A lock's release waits for the stores before it, so taking it once for a few
// events, into memory that was fetched ahead, saves much of their cost.
void output_events(struct event *events, size_t count) {
    enum { AHEAD = 2048, LINE = 64 };
    pthread_mutex_lock(&lock);
    for (struct event *e = events; e < events + count; e++) {
        if (!fits(RESERVED + MAX_NAME_SIZE)) {
            dropped++;
            continue;
        }
        size_t size = sizeof e->record + e->record.attributes_size;
        for (size_t offset = 0; offset <= size; offset += LINE) {
            __builtin_prefetch(ring + (written + AHEAD + offset) % RING_SIZE, 1);
        }
        e->record.name = name_id(e->name);
        put_header(WIRE_RECORDS, size);
        put(e, size);
    }
    pthread_mutex_unlock(&lock);
}

void output_count_dropped(uint64_t records) { dropped += records; }

void output_frame(enum wire_type type, const void *payload, size_t size) {
    pthread_mutex_lock(&lock);
    if (fits(sizeof(struct wire_header) + size)) {
        put_header(type, size);
        put(payload, size);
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

static size_t unsent(void) {
    pthread_mutex_lock(&lock);
    size_t size = written - sent;
    pthread_mutex_unlock(&lock);
    return size;
}

bool output_pending(void) { return unsent() > 0; }

int64_t output_send(int socket) {
    size_t at = sent % RING_SIZE, size = unsent();
    if (size == 0) {
        return 0;
    }
    ssize_t taken = send(socket, ring + at, size < RING_SIZE - at ? size : RING_SIZE - at, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (taken < 0) {
        return errno == EAGAIN || errno == EINTR ? 0 : -1;
    }
    pthread_mutex_lock(&lock);
    sent += (size_t)taken;
    pthread_mutex_unlock(&lock);
    return taken;
}
