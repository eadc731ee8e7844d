// The small part of NVTX's tool interface that the probe uses. fixtures/cupti/check_abi.c
// checks it against NVIDIA's headers.
#ifndef KERNELIGHT_NVTX_ABI_H
#define KERNELIGHT_NVTX_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { EXPORT_CALLBACKS = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5, DEPTH_NOT_TRACKED = -2 };
enum { MESSAGE_ASCII = 1, MESSAGE_REGISTERED = 3 };
enum {
    CORE_RANGE_START_EX = 4,
    CORE_RANGE_START_A = 5,
    CORE_RANGE_END = 7,
    CORE_RANGE_PUSH_EX = 8,
    CORE_RANGE_PUSH_A = 9,
    CORE_RANGE_PUSH_W = 10,
    CORE_RANGE_POP = 11,
};
enum {
    DOMAIN_RANGE_START_EX = 2,
    DOMAIN_RANGE_END = 3,
    DOMAIN_RANGE_PUSH_EX = 4,
    DOMAIN_RANGE_POP = 5,
    DOMAIN_REGISTER_STRING_A = 10,
    DOMAIN_CREATE_A = 12,
};

typedef void (*nvtx_function)(void);

struct nvtx_callbacks {
    size_t size;
    int (*get_table)(int module, nvtx_function ***table, unsigned *size);
};

struct nvtx_attributes {
    uint64_t unused[4];
    int32_t message_type;
    const char *message;
};

#endif
