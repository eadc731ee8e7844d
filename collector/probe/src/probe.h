// The probe that records a CUDA process through CUPTI. docs/cuda-probe.md explains it.
//
// One thread of ours serves the socket and controls CUPTI. CUPTI's threads and
// the program's only ever append to the output, under a lock that is never held
// across a system call or a call into CUPTI.
#ifndef KERNELIGHT_PROBE_H
#define KERNELIGHT_PROBE_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cupti_abi.h"
#include "wire.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "the probe needs a 64-bit little-endian machine"
#endif

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

// text.c: strings of bounded size.
struct text {
    size_t size;
    char bytes[16384];
};
void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_add_json(struct text *text, const char *string);

// clock.c
int64_t realtime_now(void);
int64_t monotonic_now(void);
void sleep_for(int64_t nanoseconds);

// output.c: the frames that wait to be sent. Events are dropped if they do not fit.
struct event {
    struct wire_record record;
    struct wire_details details; // straight after the record, as on the wire
    const char *name;
};
bool output_open(void);
void output_close(void);
void output_events(struct event *events, size_t count);
void output_count_dropped(uint64_t records);
void output_frame(enum wire_type type, const void *payload, size_t size);
void output_warning(const char *id, const char *advice, const char *format, ...) __attribute__((format(printf, 3, 4)));
void output_report_dropped(void);
bool output_pending(void);
int64_t output_send(int socket); // bytes sent, or -1 if the agent has gone

// names.c: the ids of this capture's names. The caller holds the output's lock.
bool names_open(void);
void names_close(void);
bool names_find(const char *name, uint32_t *id);
uint32_t names_add(const char *name, size_t size);
bool names_exhausted(void);

// libraries.c: what the process has loaded.
void *loaded_library(const char *prefix);
bool cuda_is_initialised(void);
int library_version(const char *library_prefix, const char *function); // 0 if unknown
int cuda_driver_version(void);
int cuda_runtime_version(void);
void *open_cupti(struct text *why_not);
bool has_cupti(struct text *why_not); // loads nothing

// hello.c
void describe_process(struct text *json);

// buffers.c: the memory that CUPTI fills.
bool buffers_open(void);
void buffers_trim(bool cupti_has_let_go);
void buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records);
void buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
void buffers_await_those_lent(void);
int buffers_awaited(void);

// records.c: CUPTI's records to ours.
void translate_buffer(uint8_t *buffer, size_t used, bool awaited);

// dump.c: raw buffers, for replaying in tests.
void dump_open(void);
void dump_buffer(uint8_t *buffer, size_t used);

// tracing.c: one capture's use of CUPTI.
enum { API_DOMAINS = 3, MAX_CALLBACK_ID = 2048 };
// A forced flush delivers unfinished records, and may end in half of one.
enum flush { ORDINARY, FORCED_FOR_BUFFERS, FORCED_AT_END };
struct tracing {
    atomic_bool recording; // buffers are being translated
    atomic_uint nvtx;      // a number that differs between captures; 0 while ranges are not wanted
    _Atomic int64_t began, ended;
    atomic_int flush;             // an enum flush
    atomic_bool worked_on;        // the device finished work that began after the capture
    atomic_bool unlink_graphs;    // their correlations cannot be trusted
    atomic_bool short_of_buffers; // since the last flush
    atomic_bool cupti_is_taken;   // another tool was its subscriber at our last try
    // What went wrong, for the warnings at the end.
    _Atomic uint64_t untimed, unfinished, out_of_window, unreadable, foreign_buffers, unlinked, canaries;
    _Atomic(const char *) api_names[API_DOMAINS][MAX_CALLBACK_ID];
};
extern struct tracing tracing;
extern struct cupti cupti;
bool tracing_start(bool device_only, struct text *why_not);
void tracing_flush(void);
void tracing_finish(void (*while_waiting)(void));
void tracing_release(bool process_is_exiting);
void disable_device_work(void);
void forget_device_work(void); // for when CUPTI has gone

// subscriber.c
int subscribe(void);
void unsubscribe(void);
bool is_subscribed(void);
bool finalize_at_next_launch(void);

// capture.c: one agent's capture. It returns when that is over.
void run_capture(int socket, uint32_t flags);

// serve.c
extern atomic_bool inert;    // in a forked child
extern atomic_bool injected; // by attach, long after CUDA started
void serve_others(int capture_socket, short events, int timeout_ms, short *happened);
void send_frame(int socket, enum wire_type type, const void *payload, size_t size);

// nvtx.c
void offer_nvtx(void);

#endif
