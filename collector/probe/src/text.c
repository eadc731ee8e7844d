// Builds strings of bounded size, with no allocation.
#include "probe.h"

#include <stdarg.h>
#include <stdio.h>

void text_add(struct text *text, const char *format, ...) {
    size_t room = sizeof text->bytes - text->size;
    va_list arguments;
    va_start(arguments, format);
    int wanted = vsnprintf(text->bytes + text->size, room, format, arguments);
    va_end(arguments);
    if (wanted > 0) {
        text->size += (size_t)wanted < room ? (size_t)wanted : room - 1;
    }
}

void text_add_json(struct text *text, const char *string) {
    enum { MAX_SIZE = 1000 };
    size_t limit = text->size + MAX_SIZE;
    text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c && text->size < limit; c++) {
        bool needs_escape = *c < ' ' || *c == '"' || *c == '\\';
        text_add(text, needs_escape ? "\\u%04x" : "%c", *c);
    }
    text_add(text, "\"");
}
