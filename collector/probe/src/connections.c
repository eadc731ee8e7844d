// The probe's listening socket, and the agents that are connected to it. Only the
// probe's thread uses them, except that a forked child closes them.
#include "probe.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// How long an agent may stay connected without asking for a capture.
#define IDLE_TIMEOUT (30 * SECOND)
// How long an agent waits for another's capture to end. One whose agent has died ends within this.
#define QUEUE_TIMEOUT (3 * SECOND)

enum { MAX_CONNECTIONS = 16 };

// A connection is an agent that has been sent the Hello frame.
static struct connection {
    atomic_int socket; // -1 when the slot is free
    int64_t deadline;
    bool wants_capture, is_capturing;
    size_t received; // bytes of its Start frame
    struct {
        struct wire_header header;
        uint32_t version, flags;
    } start;
} connections[MAX_CONNECTIONS];

static atomic_int listener = -1;

void send_frame(int socket, enum wire_type type, const void *payload, size_t size) {
    struct wire_header header = {.type = type, .size = (uint32_t)size};
    struct iovec pieces[] = {{&header, sizeof header}, {(void *)payload, size}};
    sendmsg(socket, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = COUNT(pieces)}, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// close_once closes a descriptor and sets it to -1. It is safe to call again, or in a forked child.
static void close_once(atomic_int *socket) {
    int open = atomic_exchange(socket, -1);
    if (open >= 0) {
        close(open);
    }
}

// refuse sends a Refusal frame with the reason.
static void refuse(int socket, const char *reason) { send_frame(socket, WIRE_REFUSAL, reason, strlen(reason)); }

// peer_may_attach reports whether the peer is root or this process's own user. An
// abstract socket has no permissions of its own.
static bool peer_may_attach(int socket) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && (peer.uid == 0 || peer.uid == geteuid());
}

// accept_connection accepts one agent, and sends it the Hello frame or a refusal.
static void accept_connection(void) {
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0) { // Most likely the process is out of descriptors.
        sleep_for(10 * MILLISECOND);
        return;
    }
    struct connection *slot = connections;
    while (slot < connections + MAX_CONNECTIONS && slot->socket >= 0) {
        slot++;
    }
    struct text text = {0};
    if (!peer_may_attach(socket)) {
        text_add(&text, "permission denied: only its own user (uid %u) or root may attach", geteuid());
    } else if (slot == connections + MAX_CONNECTIONS) {
        text_add(&text, "too many others are connected to it");
    }
    if (text.size > 0) {
        refuse(socket, text.bytes);
        close(socket);
        return;
    }
    slot->deadline = monotonic_now() + IDLE_TIMEOUT;
    slot->wants_capture = slot->is_capturing = false;
    slot->received = 0;
    memset(&slot->start, 0, sizeof slot->start);
    slot->socket = socket;

    uint32_t version = WIRE_VERSION;
    memcpy(text.bytes, &version, sizeof version);
    text.size = sizeof version;
    describe_process(&text);
    send_frame(socket, WIRE_HELLO, text.bytes, text.size);
}

// read_start_frame reads what has arrived of an agent's Start frame, and queues its capture once the frame is whole.
// It discards any part that a later version of the protocol has added.
static void read_start_frame(struct connection *c) {
    char bytes[256];
    ssize_t got = recv(c->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    if (got <= 0 || c->wants_capture) { // It has hung up, as `ps` does after the greeting, or speaks out of turn.
        close_once(&c->socket);
        return;
    }
    if (c->received < sizeof c->start) {
        size_t room = sizeof c->start - c->received;
        memcpy((char *)&c->start + c->received, bytes, (size_t)got < room ? (size_t)got : room);
    }
    c->received += (size_t)got;
    if (c->received < sizeof c->start.header + c->start.header.size) {
        return;
    }
    c->wants_capture = true;
    c->deadline = monotonic_now() + QUEUE_TIMEOUT;
    if (c->start.header.type != WIRE_START || c->start.version != WIRE_VERSION) {
        refuse(c->socket, "it speaks protocol version 1 only");
        close_once(&c->socket);
    }
}

short connections_poll(int capture_socket, short events, int timeout_ms) {
    enum { LISTENER = MAX_CONNECTIONS, CAPTURE, DEADLINE_CHECK_MS = 1000 };
    struct pollfd polled[MAX_CONNECTIONS + 2] = {
        [LISTENER] = {.fd = listener, .events = POLLIN},
        [CAPTURE] = {.fd = capture_socket, .events = events},
    };
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        polled[i] = (struct pollfd){.fd = connections[i].is_capturing ? -1 : connections[i].socket, .events = POLLIN};
        if (polled[i].fd >= 0 && timeout_ms < 0) {
            timeout_ms = DEADLINE_CHECK_MS;
        }
    }
    poll(polled, COUNT(polled), timeout_ms);
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        if (polled[i].revents) {
            read_start_frame(&connections[i]);
        } else if (polled[i].fd >= 0 && monotonic_now() > connections[i].deadline) {
            refuse(polled[i].fd, "another capture is recording it");
            close_once(&connections[i].socket);
        }
    }
    if (polled[LISTENER].revents & POLLNVAL) { // The program closed it, and may reuse its number.
        listener = -1;
    } else if (polled[LISTENER].revents) {
        accept_connection();
    }
    return polled[CAPTURE].revents;
}

bool connections_run_next_capture(void (*run)(int socket, uint32_t flags)) {
    for (struct connection *c = connections; c < connections + MAX_CONNECTIONS; c++) {
        if (c->socket >= 0 && c->wants_capture) {
            c->is_capturing = true;
            run(c->socket, c->start.flags);
            close_once(&c->socket);
            return true;
        }
    }
    return false;
}

void connections_init(void) {
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        connections[i].socket = -1;
    }
}

bool connections_listen(void) {
    // Containers can share a network, so a pid alone would not do as the name. The first byte stays 0, which
    // makes the address abstract.
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int name_size = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, WIRE_ADDRESS_PREFIX "%dx%" PRIx64,
                             getpid(), realtime_now());
    socklen_t address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)name_size);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, address_size) != 0) {
        return false;
    }
    return listen(listener, SOMAXCONN) == 0;
}

bool connections_listening(void) { return listener >= 0; }

void connections_close_all(void) {
    close_once(&listener);
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        close_once(&connections[i].socket);
    }
}
