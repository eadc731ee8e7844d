// With KERNELIGHT_PROBE_DUMP set to a file's path, the first few megabytes of
// raw buffers are saved there. Each is CUPTI's version (u32), its size (u32),
// its bytes, and then the name of each kernel in it, ending in a zero byte.
#include "probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DUMP_SIZE = 4 << 20 };

static _Atomic(FILE *) file;

void dump_open(void) {
    const char *path = secure_getenv("KERNELIGHT_PROBE_DUMP");
    if (path && !file) {
        file = fopen(path, "wxe");
    }
}

void dump_buffer(uint8_t *buffer, size_t used) {
    FILE *out = file;
    if (!out || used == 0) {
        return;
    }
    flockfile(out);
    if (ftell(out) < MAX_DUMP_SIZE) {
        fwrite((uint32_t[]){cupti.version, (uint32_t)used}, sizeof(uint32_t), 2, out);
        fwrite(buffer, 1, used, out);
        for (void *record = NULL; cupti.next_record(buffer, used, &record) == 0;) {
            const struct kernel_record *kernel = record;
            if (kernel->kind == KIND_KERNEL) {
                fputs(kernel->name ? kernel->name : "", out);
                fputc(0, out);
            }
        }
        fflush(out);
    }
    funlockfile(out);
}
