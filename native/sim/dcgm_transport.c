/* Connections to a simulated engine, in this process or over TCP, and the engine's end of the latter. */
#include "dcgm_sim.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define EMBEDDED_HANDLE ((uintptr_t)0x7FFFFFFF)
enum { REQUEST_TIMEOUT_MS = 60000, CONNECT_TIMEOUT_MS = 5000, LARGEST_REPLY = 32 << 20 };

struct header {
    int32_t status;
    uint32_t size;
};

static _Atomic int initialized, embedded;
/* A handle is a position here, plus 1. */
static struct connection {
    _Atomic int taken;
    int socket; /* -1 once it is lost */
    pthread_mutex_t lock;
} connections[CLIENTS];

/* Each returns a DCGM status. */
static int send_all(int socket, const void *bytes, size_t size, int flags)
{
    size_t done = 0;
    while (done < size) {
        ssize_t sent = send(socket, (const char *)bytes + done, size - done, MSG_NOSIGNAL | flags);
        if (sent >= 0)
            done += (size_t)sent;
        else if (errno != EINTR)
            return errno == EAGAIN ? DCGM_TIMEOUT : DCGM_NOT_CONNECTED;
    }
    return DCGM_OK;
}

static int receive_all(int socket, void *bytes, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = recv(socket, (char *)bytes + done, size - done, 0);
        if (got == 0)
            return DCGM_NOT_CONNECTED;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return errno == EAGAIN ? DCGM_TIMEOUT : DCGM_NOT_CONNECTED;
    }
    return DCGM_OK;
}

static void prepare(int socket, unsigned timeout_ms)
{
    struct timeval timeout = {.tv_sec = timeout_ms / 1000, .tv_usec = timeout_ms % 1000 * 1000};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

/* Closes the socket, and leaves -1, if the two ends can no longer understand each other. */
static int exchange(int *socket, const struct request *request, struct reply *reply)
{
    if (*socket < 0)
        return DCGM_NOT_CONNECTED;
    struct header header;
    int failure = send_all(*socket, request, sizeof *request, 0);
    if (!failure)
        failure = receive_all(*socket, &header, sizeof header);
    if (!failure && header.size > reply->room)
        failure = DCGM_NOT_CONNECTED;
    if (!failure)
        failure = receive_all(*socket, reply->bytes, header.size);
    if (!failure) {
        reply->size = header.size;
        return header.status;
    }
    close(*socket);
    *socket = -1;
    return failure;
}

static struct connection *connection_of(uintptr_t handle)
{
    if (handle < 1 || handle > CLIENTS)
        return NULL;
    struct connection *connection = &connections[handle - 1];
    return connection->taken ? connection : NULL;
}

int ask(uintptr_t handle, struct request *request, struct reply *reply)
{
    struct connection *connection = connection_of(handle);
    if (!initialized)
        return DCGM_UNINITIALIZED;
    if (handle == EMBEDDED_HANDLE && embedded)
        return host_answer(EMBEDDED, request, reply);
    if (!connection)
        return DCGM_NOT_CONNECTED;
    request->room = (uint32_t)reply->room;
    pthread_mutex_lock(&connection->lock);
    int status = exchange(&connection->socket, request, reply);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

EXPORT int dcgmInit(void)
{
    initialized = 1;
    return DCGM_OK;
}

EXPORT int dcgmStartEmbedded(int mode, uintptr_t *handle)
{
    if (!initialized)
        return DCGM_UNINITIALIZED;
    if (!handle || mode != 1)
        return DCGM_BAD_ARGUMENT;
    int status = host_start();
    if (status == DCGM_OK) {
        embedded = 1;
        *handle = EMBEDDED_HANDLE;
    }
    return status;
}

EXPORT int dcgmStopEmbedded(uintptr_t handle)
{
    if (handle != EMBEDDED_HANDLE || !atomic_exchange(&embedded, 0))
        return DCGM_BAD_ARGUMENT;
    host_forget(EMBEDDED);
    return DCGM_OK;
}

/* Takes host, host:port, [host] or [host]:port. Returns -1 unless an engine answers there. */
static int dial(const char *address, unsigned timeout_ms)
{
    char text[256];
    bool is_bracketed = *address == '[';
    snprintf(text, sizeof text, "%s", is_bracketed ? address + 1 : address);
    char *end = text + strcspn(text, is_bracketed ? "]" : ":");
    char *colon = strchr(end, ':');
    *end = '\0';
    struct addrinfo *found;
    if (getaddrinfo(text, colon ? colon + 1 : "5555", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return -1;
    int fd = -1;
    for (const struct addrinfo *place = found; place && fd < 0; place = place->ai_next) {
        fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        prepare(fd, timeout_ms);
        /* If this fails, so does the exchange. */
        (void)!connect(fd, place->ai_addr, place->ai_addrlen);
        exchange(&fd, &(struct request){.operation = PING}, &(struct reply){0});
    }
    freeaddrinfo(found);
    return fd;
}

EXPORT int dcgmConnect_v2(const char *address, const struct connect_options *options, uintptr_t *handle)
{
    if (!initialized)
        return DCGM_UNINITIALIZED;
    if (!address || !options || !handle)
        return DCGM_BAD_ARGUMENT;
    if (options->version != VERSIONED(*options, 2))
        return DCGM_VERSION_MISMATCH;
    if (options->unix_socket)
        return DCGM_NOT_CONNECTED;
    int fd = dial(address, options->timeout_ms ? options->timeout_ms : CONNECT_TIMEOUT_MS);
    if (fd < 0)
        return DCGM_NOT_CONNECTED;
    prepare(fd, REQUEST_TIMEOUT_MS);
    for (*handle = 1; *handle <= CLIENTS; ++*handle) {
        struct connection *connection = &connections[*handle - 1];
        if (!atomic_exchange(&connection->taken, 1)) {
            pthread_mutex_init(&connection->lock, NULL);
            connection->socket = fd;
            return DCGM_OK;
        }
    }
    close(fd);
    return DCGM_MAX_LIMIT;
}

EXPORT int dcgmDisconnect(uintptr_t handle)
{
    struct connection *connection = connection_of(handle);
    if (connection) {
        pthread_mutex_lock(&connection->lock);
        if (connection->socket >= 0)
            close(connection->socket);
        connection->socket = -1;
        pthread_mutex_unlock(&connection->lock);
        connection->taken = 0;
    }
    return DCGM_OK;
}

EXPORT int dcgmShutdown(void)
{
    for (uintptr_t handle = 1; handle <= CLIENTS; handle++)
        dcgmDisconnect(handle);
    dcgmStopEmbedded(EMBEDDED_HANDLE);
    initialized = 0;
    return DCGM_OK;
}

static void serve(int socket, unsigned client)
{
    struct request request;
    while (receive_all(socket, &request, sizeof request) == DCGM_OK && request.room <= LARGEST_REPLY) {
        struct reply reply = {.bytes = malloc(request.room + 1), .room = request.room};
        struct header header = {.status = reply.bytes ? host_answer(client, &request, &reply) : DCGM_NO_MEMORY};
        header.size = (uint32_t)reply.size;
        int failure = send_all(socket, &header, sizeof header, reply.size ? MSG_MORE : 0);
        if (!failure)
            failure = send_all(socket, reply.bytes, reply.size, 0);
        free(reply.bytes);
        if (failure)
            return;
    }
}

/* For aliquot.sim.hostengine. Returns when the client has gone, and its watches with it. */
EXPORT void sim_serve_dcgm(int socket)
{
    static _Atomic int taken[CLIENTS];
    prepare(socket, 0);
    for (unsigned client = EMBEDDED + 1; client < CLIENTS && host_start() == DCGM_OK; client++) {
        if (!atomic_exchange(&taken[client], 1)) {
            serve(socket, client);
            host_forget(client);
            taken[client] = 0;
            return;
        }
    }
}
