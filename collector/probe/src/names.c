// Gives each distinct name an id. A name is looked up by its text, never by its address
// alone: once a module is unloaded, the same address can hold another kernel's name.
#include "probe.h"

#include <string.h>
#include <sys/mman.h>

enum { SLOTS = 1 << 15, CACHE_SLOTS = 1 << 12, TEXT_SIZE = 3 << 20 };

#define HASH_MULTIPLIER UINT64_C(0x9e3779b97f4a7c15) // 2^64 divided by the golden ratio

struct entry {
    const char *text;
    uint32_t id;
};

struct table {
    struct entry by_text[SLOTS];
    struct entry by_address[CACHE_SLOTS]; // a cache, which saves hashing a long name
    size_t entries, text_used;
    char text[TEXT_SIZE];
};

static struct table *table;
static uint32_t next_id;
static size_t total_name_size;

bool names_open(void) {
    void *memory = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    table = memory == MAP_FAILED ? NULL : memory;
    next_id = 0;
    total_name_size = 0;
    return table != NULL;
}

void names_close(void) {
    if (table) {
        munmap(table, sizeof *table);
    }
    table = NULL;
}

// cache_entry returns the cache's entry for a name's address. That entry may hold another name.
static struct entry *cache_entry(const char *name) {
    return &table->by_address[(uintptr_t)name * HASH_MULTIPLIER >> 52];
}

// table_entry returns the name's entry in the hash table, or the empty one where it belongs.
static struct entry *table_entry(const char *name) {
    uint64_t hash = 0;
    for (size_t left = strlen(name), at = 0; left > 0;) {
        uint64_t word = 0;
        size_t size = left < sizeof word ? left : sizeof word;
        memcpy(&word, name + at, size);
        hash = (hash ^ hash >> 29 ^ word) * HASH_MULTIPLIER;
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
    struct entry *cached = cache_entry(name);
    if (!cached->text || strcmp(cached->text, name) != 0) {
        *cached = *table_entry(name);
    }
    *id = cached->id;
    return cached->text != NULL;
}

// names_add forgets all names when the table is full. They then get new ids.
uint32_t names_add(const char *name, size_t size) {
    if (table->entries == SLOTS / 2 || table->text_used + size >= TEXT_SIZE) {
        memset(table, 0, offsetof(struct table, text));
    }
    const char *copy = memcpy(table->text + table->text_used, name, size + 1);
    *table_entry(name) = (struct entry){.text = copy, .id = next_id};
    table->entries++;
    table->text_used += size + 1;
    total_name_size += size;
    return next_id++;
}

// names_exhausted leaves a margin under what the agent accepts.
bool names_exhausted(void) {
    return next_id >= WIRE_MAX_NAMES - 1 || total_name_size >= WIRE_MAX_NAMES_SIZE - TEXT_SIZE;
}
