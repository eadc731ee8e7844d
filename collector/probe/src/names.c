// A name is looked up by its text, never by its address alone: once a module is
// unloaded, the same address can hold another kernel's name.
#include "probe.h"

#include <string.h>
#include <sys/mman.h>

enum { SLOTS = 1 << 15, RECENT = 1 << 12, TEXT_SIZE = 3 << 20 };

struct entry {
    const char *text;
    uint32_t id;
};

struct table {
    struct entry by_text[SLOTS];
    struct entry by_address[RECENT]; // spares hashing a long name
    size_t entries, text_used;
    char text[TEXT_SIZE];
};

static struct table *table;
static uint32_t issued;
static size_t issued_size;

bool names_open(void) {
    void *memory = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    table = memory == MAP_FAILED ? NULL : memory;
    issued = 0;
    issued_size = 0;
    return table != NULL;
}

void names_close(void) {
    if (table) {
        munmap(table, sizeof *table);
    }
    table = NULL;
}

static struct entry *recent(const char *name) {
    return &table->by_address[(uintptr_t)name * UINT64_C(0x9e3779b97f4a7c15) >> 52];
}

// slot returns the name's entry, or the empty one where it belongs.
static struct entry *slot(const char *name) {
    uint64_t hash = 0;
    for (size_t left = strlen(name), at = 0; left > 0;) {
        uint64_t word = 0;
        size_t size = left < sizeof word ? left : sizeof word;
        memcpy(&word, name + at, size);
        hash = (hash ^ hash >> 29 ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        at += size;
        left -= size;
    }
    for (size_t i = hash >> 40;; i++) {
        struct entry *entry = &table->by_text[i % SLOTS];
        if (!entry->text || strcmp(entry->text, name) == 0) {
            return entry;
        }
    }
}

bool names_find(const char *name, uint32_t *id) {
    struct entry *guess = recent(name);
    if (!guess->text || strcmp(guess->text, name) != 0) {
        *guess = *slot(name);
    }
    *id = guess->id;
    return guess->text != NULL;
}

// names_add forgets all names when the table is full. They then get new ids.
uint32_t names_add(const char *name, size_t size) {
    if (table->entries == SLOTS / 2 || table->text_used + size >= TEXT_SIZE) {
        memset(table, 0, offsetof(struct table, text));
    }
    *slot(name) = (struct entry){.text = memcpy(table->text + table->text_used, name, size + 1), .id = issued};
    table->entries++;
    table->text_used += size + 1;
    issued_size += size;
    return issued++;
}

// names_exhausted leaves a margin under what the agent accepts.
bool names_exhausted(void) { return issued >= WIRE_MAX_NAMES - 1 || issued_size >= WIRE_MAX_NAMES_SIZE - TEXT_SIZE; }
