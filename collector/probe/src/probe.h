// The probe that records a CUDA process through CUPTI. docs/cuda-probe.md explains it.
//
// One thread of ours serves the socket and controls CUPTI. CUPTI's threads and
// the program's only ever append to the output, under a lock that is never held
// across a system call or a call into CUPTI.
//
// The source files are layered. They are listed below from the bottom up, and each
// uses only those that are listed before it. Where a lower file must call a higher
// one, it takes a function pointer. TestSourcesAreLayered holds them to this order.
//
// A function that takes why_not appends to it, on failure, a reason for the user.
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

// state.c: what several layers share.

enum { API_DOMAINS = 3, MAX_CALLBACK_ID = 2048 };
// A forced flush delivers unfinished records, and may end in half of one.
enum flush { ORDINARY, FORCED_FOR_BUFFERS, FORCED_AT_END };
struct tracing {
    atomic_bool recording;            // CUPTI's buffers are being translated.
    atomic_uint nvtx;                 // a number that differs between captures, or 0 while ranges are not wanted
    _Atomic int64_t began, ended;     // the capture's window, on the wall clock
    atomic_int flush;                 // the enum flush of the flush that is running
    atomic_bool device_made_progress; // The device finished work that began after the capture, so it is not stuck.
    atomic_bool unlink_graphs;        // The correlations of graphs' nodes cannot be trusted.
    atomic_bool short_of_buffers;     // The pool has run out since the last flush.
    atomic_bool cupti_is_taken;       // Another tool was CUPTI's subscriber at our last try.
    // These count what went wrong, for the warnings at the end.
    _Atomic uint64_t untimed, unfinished, out_of_window, unreadable, foreign_buffers, unlinked;
    _Atomic uint64_t canaries; // test records that have come back
    // The name of each API call that is being recorded, by domain and callback id.
    _Atomic(const char *) api_names[API_DOMAINS][MAX_CALLBACK_ID];
};
extern struct tracing tracing;
extern atomic_bool in_forked_child;
extern atomic_bool injected; // The probe was loaded by `attach --inject`, long after CUDA started.

// text.c: strings of bounded size.

struct text {
    size_t size;
    char bytes[16384];
};
// text_add appends as printf does. What does not fit is cut off.
void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
// text_add_json appends a quoted JSON string. It cuts a long one, so that the text around it stays whole.
void text_add_json(struct text *text, const char *string);

// clock.c: times in nanoseconds.

int64_t realtime_now(void);
int64_t monotonic_now(void);
void sleep_for(int64_t nanoseconds);

// names.c: the ids of this capture's names. To find or add one, the caller holds the output's lock.

// names_open makes an empty table, and returns false if there is no memory for it. names_close frees it.
bool names_open(void);
void names_close(void);
// names_find sets id and returns true if the name is in the table.
bool names_find(const char *name, uint32_t *id);
// names_add gives the next id to a name of size bytes.
uint32_t names_add(const char *name, size_t size);
// names_exhausted reports whether the agent would accept no more names.
bool names_exhausted(void);

// output.c: the frames that wait to be sent.

struct event {
    struct wire_record record;
    struct wire_details details; // straight after the record, as on the wire
    const char *name;
};
// output_open makes an empty ring, and returns false if there is no memory for it. output_close frees it.
bool output_open(void);
void output_close(void);
// output_events appends events. It never waits for the agent: those that do not fit are dropped and counted.
void output_events(struct event *events, size_t count);
// output_count_dropped counts records that were lost before they reached the output.
void output_count_dropped(uint64_t records);
// output_frame appends any other frame. It may use the room that is kept free of events.
void output_frame(enum wire_type type, const void *payload, size_t size);
// output_warning appends a Warning frame, whose message is formatted as by printf.
void output_warning(const char *id, const char *advice, const char *format, ...) __attribute__((format(printf, 3, 4)));
// output_report_dropped appends a Dropped frame if the count has changed.
void output_report_dropped(void);
// output_pending reports whether anything waits to be sent.
bool output_pending(void);
// output_send sends what the socket takes without blocking. It returns the bytes sent, or -1 if the agent has gone.
int64_t output_send(int socket);

// libraries.c: what the process has loaded.

// loaded_library returns a handle on the first loaded library whose file name has the prefix, or NULL.
void *loaded_library(const char *prefix);
// cuda_is_initialised reports whether the program has called cuInit.
bool cuda_is_initialised(void);
// These return 0 if the library is not loaded.
int library_version(const char *library_prefix, const char *function);
int cuda_driver_version(void);
int cuda_runtime_version(void);
// open_cupti loads CUPTI, and returns its handle or NULL.
void *open_cupti(struct text *why_not);
// has_cupti reports whether open_cupti would find a library. It loads nothing.
bool has_cupti(struct text *why_not);

// cupti.c: CUPTI's functions.

extern struct cupti cupti;
// load_cupti fills in cupti, unless it has already. It fails if CUPTI is missing or older than CUDA 12.6.
bool load_cupti(struct text *why_not);
// cupti_succeeded reports whether a result of CUPTI's is success. The action completes "CUPTI could not ...".
bool cupti_succeeded(int result, const char *action, struct text *why_not);

// activity.c: which records CUPTI makes.

// enable_calls records the API calls that launch or wait. It leaves out the many queries between them, if it can.
void enable_calls(void);
void disable_calls(void);
// enable_device_work records kernels, memcpys and memsets.
bool enable_device_work(struct text *why_not);
void disable_device_work(void);
// forget_device_work notes that CUPTI has been finalized, so that nothing is left to disable.
void forget_device_work(void);

// dump.c: raw buffers, saved for replaying in tests.

// dump_open creates the file that KERNELIGHT_PROBE_DUMP names, if it names one. dump_buffer appends to it.
void dump_open(void);
void dump_buffer(uint8_t *buffer, size_t used);

// records.c: CUPTI's records.

// translate_buffer outputs the records of one buffer. awaited says that CUPTI held it when the capture ended.
void translate_buffer(uint8_t *buffer, size_t used, bool awaited);

// buffers.c: the memory that CUPTI fills.

// buffers_open prepares the pool for a capture, and returns false if there is no memory for it.
bool buffers_open(void);
// buffers_trim gives the system back the memory of the buffers that CUPTI does not hold.
void buffers_trim(bool cupti_is_finalized);
// CUPTI calls these two, on any thread, to borrow an empty buffer and to return a full one.
void buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records);
void buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
// buffers_mark_awaited notes which buffers hold what has been recorded so far.
void buffers_mark_awaited(void);
// buffers_awaited_count returns how many of those CUPTI still holds.
int buffers_awaited_count(void);

// subscriber.c: claiming CUPTI, and taking it out of the process again.

// subscribe makes the probe CUPTI's one subscriber, and returns CUPTI's result.
int subscribe(void);
void unsubscribe(void);
// is_subscribed stays true after a capture, until CUPTI has been finalized.
bool is_subscribed(void);
// finalize_at_next_launch has CUPTI finalized when the worker next launches a kernel. Once it has returned true,
// make no call into CUPTI before subscribe, because any call could bring CUPTI back.
bool finalize_at_next_launch(void);

// tracing.c: one capture's use of CUPTI.

// tracing_start claims CUPTI and begins to record. With device_only, it leaves out API calls and NVTX ranges.
bool tracing_start(bool device_only, struct text *why_not);
// tracing_flush has CUPTI hand over its full buffers.
void tracing_flush(void);
// tracing_finish ends the window, collects the last records and warns of any losses. It calls while_waiting
// again and again for as long as the device has work to finish, up to a second.
void tracing_finish(void (*while_waiting)(void));
// tracing_release gives CUPTI up. If the process is exiting, it does not touch CUPTI.
void tracing_release(bool process_is_exiting);

// nvtx.c: the program's NVTX ranges.

// offer_nvtx makes the probe the NVTX tool of the libraries that have not chosen one yet.
void offer_nvtx(void);

// hello.c: the probe's greeting.

// describe_process appends the JSON of the Hello frame.
void describe_process(struct text *json);

// connections.c: the socket, and the agents that are connected to it.

// connections_init must be called before the others.
void connections_init(void);
// connections_listen opens the socket on which agents find the probe.
bool connections_listen(void);
// connections_listening is false if that failed, or if the socket has been closed since.
bool connections_listening(void);
void connections_close_all(void);
// connections_poll waits for the events on a capture's socket, and meanwhile answers every other agent. It returns
// the events that happened. Pass -1 for no socket, and for no timeout.
short connections_poll(int capture_socket, short events, int timeout_ms);
// connections_run_next_capture calls run for an agent that has asked for a capture, and then hangs up on it.
// It returns false if none has asked.
bool connections_run_next_capture(void (*run)(int socket, uint32_t flags));
// send_frame sends a frame past the output's ring. It never blocks, so use it only when the socket's buffer is empty.
void send_frame(int socket, enum wire_type type, const void *payload, size_t size);

// capture.c: one agent's capture.

// run_capture refuses the agent, or records for it until the capture is over. The flags are those of its Start frame.
void run_capture(int socket, uint32_t flags);

// entry.c: the functions that the CUDA driver and the injected stub call.

// stub.c: the code that `attach --inject` copies into a worker.

#endif
