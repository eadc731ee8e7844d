// Runs one agent's capture, from its Start frame to our Done frame.
#include "probe.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>

// How often CUPTI is asked for its full buffers.
#define FLUSH_INTERVAL (100 * MILLISECOND)
// An agent that reads nothing for this long has hung.
#define AGENT_TIMEOUT (30 * SECOND)
// How long the worker's exit is held up, so that its last records get out.
#define EXIT_TIMEOUT (2 * SECOND)

static atomic_bool capturing, exiting;
static int agent_socket;
static bool agent_is_gone, stop_asked;
static int64_t last_progress; // when the agent last read something, or had nothing to read

// service_sockets sends what the agent will take, and waits a moment for it or for other agents.
static void service_sockets(void) {
    enum { POLL_TIMEOUT_MS = 10 };
    int64_t sent = agent_is_gone ? 0 : output_send(agent_socket);
    bool pending = output_pending();
    if (sent > 0 || !pending) {
        last_progress = monotonic_now();
    }
    short wanted = (short)((stop_asked ? 0 : POLLIN) | (pending ? POLLOUT : 0));
    short happened = connections_poll(agent_is_gone ? -1 : agent_socket, wanted, POLL_TIMEOUT_MS);
    stop_asked |= happened & POLLIN; // Stop is the only frame that an agent sends now.
    bool disconnected = sent < 0 || happened & (POLLHUP | POLLERR | POLLNVAL);
    bool hung = monotonic_now() - last_progress > AGENT_TIMEOUT;
    agent_is_gone |= disconnected || hung;
}

// end_capture_at_exit gets the last records out before CUDA is torn down.
static void end_capture_at_exit(void) {
    exiting = true;
    int64_t deadline = monotonic_now() + EXIT_TIMEOUT;
    while (capturing && !in_forked_child && monotonic_now() < deadline) {
        sleep_for(MILLISECOND);
    }
}

// Exit handlers run newest first, so this must follow the loading of CUPTI.
static void register_exit_handler(void) { atexit(end_capture_at_exit); }

// record_until_stopped sends records until the agent asks to stop or goes away, or the process exits. It then sends
// what is left, and the Done frame.
static void record_until_stopped(void) {
    int64_t last_flush = monotonic_now();
    while (!stop_asked && !agent_is_gone && !exiting) {
        service_sockets();
        if (monotonic_now() - last_flush >= FLUSH_INTERVAL) {
            tracing_flush();
            output_report_dropped();
            last_flush = monotonic_now();
        }
    }
    tracing_finish(service_sockets);
    output_report_dropped();
    output_frame(WIRE_DONE, "", 0);
    while (output_pending() && !agent_is_gone) {
        service_sockets();
    }
}

void run_capture(int socket, uint32_t flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct text reply = {0};
    capturing = true;
    if (exiting || !output_open()) {
        text_add(&reply, exiting ? "it is exiting" : "it is out of memory");
        send_frame(socket, WIRE_REFUSAL, reply.bytes, reply.size);
    } else if (!tracing_start(flags & WIRE_START_DEVICE_ONLY, &reply)) {
        send_frame(socket, WIRE_REFUSAL, reply.bytes, reply.size);
        output_close();
    } else {
        pthread_once(&once, register_exit_handler);
        text_add(&reply,
                 "{\"versions\":{\"cupti\":\"%u\"},\"clock\":{\"realtime_ns\":%" PRId64 ",\"monotonic_ns\":%" PRId64
                 "},\"injected\":%s}",
                 cupti.version, realtime_now(), monotonic_now(), injected ? "true" : "false");
        send_frame(socket, WIRE_STARTED, reply.bytes, reply.size);
        agent_socket = socket;
        agent_is_gone = stop_asked = false;
        last_progress = monotonic_now();
        record_until_stopped();
        tracing_release(exiting);
        output_close();
    }
    capturing = false;
}
