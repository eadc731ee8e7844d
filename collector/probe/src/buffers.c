// The pool of buffers that CUPTI fills. It is mapped once and never unmapped, because
// CUPTI may hand a buffer back long after the capture that lent it.
#include "probe.h"

#include <sys/mman.h>

enum { BUFFERS = 32, BUFFER_SIZE = 1 << 20, LARGEST_RECORD = 224 };

static uint8_t *pool; // BUFFERS of them, and then the scratch buffer

// Each of these sets has one bit for each buffer.
static _Atomic uint32_t lent;    // held by CUPTI
static _Atomic uint32_t awaited; // held by CUPTI since the capture ended
static _Atomic uint32_t lost;    // lent in an earlier capture, and perhaps never to return

static uint8_t *buffer_at(int index) { return pool + (size_t)index * BUFFER_SIZE; }

bool buffers_open(void) {
    if (!pool) {
        void *memory =
            mmap(NULL, (size_t)(BUFFERS + 1) * BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pool = memory == MAP_FAILED ? NULL : memory;
    }
    awaited = 0;
    lost = lent;
    return pool != NULL;
}

void buffers_trim(bool cupti_is_finalized) {
    if (cupti_is_finalized) {
        lent = 0;
        madvise(buffer_at(BUFFERS), BUFFER_SIZE, MADV_DONTNEED);
    }
    for (int i = 0; i < BUFFERS; i++) {
        uint32_t bit = UINT32_C(1) << i;
        bool was_lent = atomic_fetch_or(&lent, bit) & bit; // This keeps it from being lent meanwhile.
        if (!was_lent) {
            madvise(buffer_at(i), BUFFER_SIZE, MADV_DONTNEED);
            lent &= ~bit;
        }
    }
}

// buffer_requested declines when the pool is empty, and CUPTI counts what it then
// drops. Before 12.9 that crashes it, so there it gets the scratch buffer instead.
void buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records) {
    int index;
    uint32_t taken = lent;
    do {
        index = taken == UINT32_MAX ? BUFFERS : __builtin_ctz(~taken);
    } while (index < BUFFERS && !atomic_compare_exchange_weak(&lent, &taken, taken | UINT32_C(1) << index));
    if (index == BUFFERS) {
        tracing.short_of_buffers = true;
    }
    bool decline = index == BUFFERS && cupti.version >= VERSION_12_9;
    *buffer = decline ? NULL : buffer_at(index);
    *size = decline ? 0 : BUFFER_SIZE;
    *max_records = 0;
}

void buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)context, (void)stream, (void)size;
    uintptr_t index = ((uintptr_t)buffer - (uintptr_t)pool) / BUFFER_SIZE;
    if (!buffer) {
        return;
    }
    if (index > BUFFERS) { // It is another profiler's, and not ours to free.
        tracing.foreign_buffers++;
        return;
    }
    if (index == BUFFERS) { // Others may be writing to the scratch buffer, so its count is an estimate.
        output_count_dropped((used + LARGEST_RECORD - 1) / LARGEST_RECORD);
        return;
    }
    uint32_t bit = UINT32_C(1) << index;
    if (tracing.recording) {
        dump_buffer(buffer, used);
        translate_buffer(buffer, used, awaited & bit);
    }
    awaited &= ~bit;
    lost &= ~bit;
    lent &= ~bit;
}

void buffers_mark_awaited(void) { awaited = lent & ~lost; }

int buffers_awaited_count(void) {
    awaited &= lent; // One may have come back while it was being noted.
    return __builtin_popcount(awaited);
}
