// The worker protocol; see docs/worker-protocol.md.
#ifndef KERNELIGHT_WIRE_H
#define KERNELIGHT_WIRE_H

#include <stdint.h>

#define WIRE_VERSION 1
#define WIRE_ADDRESS_PREFIX "kernelight.worker."
#define WIRE_MAX_NAMES (1 << 20)
#define WIRE_MAX_NAMES_SIZE (256 << 20)
#define WIRE_START_DEVICE_ONLY 1

enum wire_type {
    WIRE_HELLO = 1,
    WIRE_REFUSAL,
    WIRE_START,
    WIRE_STARTED,
    WIRE_NAME,
    WIRE_RECORDS,
    WIRE_DROPPED,
    WIRE_STOP,
    WIRE_DONE,
    WIRE_WARNING,
};

enum wire_kind { WIRE_KERNEL = 1, WIRE_MEMCPY = 3, WIRE_MEMSET = 4, WIRE_LAUNCH = 5, WIRE_ANNOTATION = 7 };

enum wire_field {
    WIRE_HAS_CORRELATION = 1,
    WIRE_HAS_AMOUNT = 2,
    WIRE_HAS_THREAD = 8,
    WIRE_HAS_STREAM = 16,
    WIRE_HAS_DEVICE = 32,
    WIRE_HAS_DETAILS = 64,
};

struct wire_header {
    uint32_t type, size;
};

struct wire_record {
    uint8_t kind, fields;
    uint16_t attributes_size;
    uint32_t name;
    int64_t start, duration, correlation;
    uint64_t amount;
    int64_t sequence;
    uint32_t thread, stream, device, zero;
};
_Static_assert(sizeof(struct wire_record) == 64, "the protocol fixes this");

// With WIRE_HAS_DETAILS, as much of this as applies follows a record in place of JSON.
struct wire_details {
    uint32_t graph;
    union {
        struct {
            uint32_t grid[3], block[3], registers, shared_bytes;
        } kernel;
        struct {
            uint32_t from, to;
        } peers;
    };
};

#endif
