/* Loads the plug-in that NCCL_NET_PLUGIN names, and drives it as NCCL does: nccl SCENARIO. */
#include <dlfcn.h>
#include <nccl_net.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common.h"

enum { RANKS = 3, COMMUNICATORS = 2, CHANNELS = 2, SLOT = 1 << 19, BIG = 64 << 20 };

/* Stands in for NCCL's bootstrap network. */
static struct {
    struct {
        char handle[NCCL_NET_HANDLE_MAXSIZE];
        atomic_int ready;
    } letters[RANKS][COMMUNICATORS * CHANNELS];
    atomic_int step, pid;
} *shared;

static ncclNet_v8_t *net;
static int rank;

static void log_line(ncclDebugLogLevel level, unsigned long flags, const char *file, int line,
                     const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

static void load(void) {
    void *library = dlopen(getenv("NCCL_NET_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
    CHECK(library && (net = dlsym(library, "ncclNetPlugin_v8")));
    OK(strcmp(net->name, getenv("NCCL_NET")));
    int devices;
    ncclNetProperties_v8_t device;
    OK(net->init(log_line));
    OK(net->devices(&devices));
    OK(net->getProperties(0, &device));
    CHECK(devices == 1 && device.ptrSupport == NCCL_PTR_HOST && device.maxRecvs == 1);
    CHECK(device.speed > 0 && device.maxComms > 0 && !device.netDeviceType && !device.pciPath);
}

static void reach(atomic_int *flag, int value) {
    while (*flag < value) usleep(200);
}

static void *listen_on(int line) {
    void *listener;
    OK(net->listen(0, shared->letters[rank][line].handle, &listener));
    CHECK(listener);
    shared->letters[rank][line].ready = 1;
    return listener;
}

static void *letter(int from, int line) {
    reach(&shared->letters[from][line].ready, 1);
    return shared->letters[from][line].handle;
}

static void *connect_to(int to, int line) {
    void *sender = NULL;
    while (!sender) OK(net->connect(0, letter(to, line), &sender, NULL) || sched_yield());
    return sender;
}

static void *accept_on(int line) {
    void *listener = listen_on(line), *receiver = NULL;
    while (!receiver) OK(net->accept(listener, &receiver, NULL) || sched_yield());
    OK(net->closeListen(listener));
    return receiver;
}

static int post_recv(void *receiver, void *buffer, int len, void **request) {
    int tag = 0;
    void *registration = NULL;
    return net->irecv(receiver, 1, &buffer, &len, &tag, &registration, request);
}

static int finish(void *request, int *len) {
    for (int done = 0, status; !done; sched_yield())
        if ((status = net->test(request, &done, len))) return status;
    return ncclSuccess;
}

static int send_whole(void *sender, void *buffer, int len) {
    void *request;
    return net->isend(sender, buffer, len, 0, NULL, &request) ?: finish(request, NULL);
}

static int recv_whole(void *receiver, void *buffer, int *len) {
    void *request;
    return post_recv(receiver, buffer, *len, &request) ?: finish(request, len);
}

/* One direction of a ring's channel, with a slot for each request that may be pending. */
typedef struct {
    void *comm, *registration, *requests[NCCL_NET_MAX_REQUESTS];
    unsigned char *slots;
    int posted, done;
} Pipe;

typedef struct {
    int first_line;
    Pipe out[CHANNELS], in[CHANNELS];
    atomic_int connected;
} Communicator;

enum { STEPS = 3 * NCCL_NET_MAX_REQUESTS };

static int len_at(int step) {
    static const int lens[] = {8, SLOT, 0, 4096, 1, 70001, 16384, SLOT / 2 + 3, 128};
    return lens[step % COUNT(lens)];
}

static void advance(Pipe *pipe, int sends, int seed) {
    while (pipe->posted < STEPS && pipe->posted - pipe->done < NCCL_NET_MAX_REQUESTS) {
        int slot = pipe->posted % NCCL_NET_MAX_REQUESTS, len = len_at(pipe->posted);
        unsigned char *buffer = pipe->slots + slot * SLOT;
        void **request = &pipe->requests[slot];
        if (sends) fill(buffer, len, seed + pipe->posted);
        OK(sends ? net->isend(pipe->comm, buffer, len, rank, pipe->registration, request)
                 : post_recv(pipe->comm, buffer, SLOT, request));
        CHECK(*request);
        pipe->posted++;
    }
    if (pipe->done == STEPS) return;
    int slot = pipe->done % NCCL_NET_MAX_REQUESTS, done, len;
    OK(net->test(pipe->requests[slot], &done, &len));
    if (!done) return;
    CHECK(len == len_at(pipe->done));
    CHECK(holds(pipe->slots + slot * SLOT, len, seed + pipe->done));
    pipe->done++;
}

/* NCCL's progress thread moves the data of the channels that are ready. */
static void *progress(void *argument) {
    Communicator *it = argument;
    for (int finished = 0; finished < CHANNELS; sched_yield()) {
        finished = 0;
        for (int channel = 0; channel < it->connected; channel++) {
            int seed = (it->first_line + channel) * RANKS;
            advance(&it->out[channel], 1, seed + rank);
            advance(&it->in[channel], 0, seed + (rank + RANKS - 1) % RANKS);
            finished += it->out[channel].done == STEPS && it->in[channel].done == STEPS;
        }
    }
    return NULL;
}

/* Its service thread connects, which would deadlock round the ring if either call blocked. */
static void *serve(void *argument) {
    Communicator *it = argument;
    pthread_t mover;
    OK(pthread_create(&mover, NULL, progress, it));
    for (int channel = 0; channel < CHANNELS; channel++, it->connected++) {
        Pipe *out = &it->out[channel], *in = &it->in[channel];
        int line = it->first_line + channel;
        void *listener = listen_on(line), *handle = letter((rank + 1) % RANKS, line);
        for (; !out->comm || !in->comm; sched_yield()) {
            if (!in->comm) OK(net->accept(listener, &in->comm, NULL));
            if (!out->comm) OK(net->connect(0, handle, &out->comm, NULL));
        }
        OK(net->closeListen(listener));
        for (Pipe *pipe = out; pipe; pipe = pipe == out ? in : NULL) {
            size_t len = NCCL_NET_MAX_REQUESTS * SLOT;
            pipe->slots = malloc(len);
            OK(net->regMr(pipe->comm, pipe->slots, len, NCCL_PTR_HOST, &pipe->registration));
        }
    }
    OK(pthread_join(mover, NULL));
    for (int channel = 0; channel < CHANNELS; channel++) {
        Pipe *out = &it->out[channel], *in = &it->in[channel];
        OK(net->deregMr(out->comm, out->registration) || net->closeSend(out->comm));
        OK(net->deregMr(in->comm, in->registration) || net->closeRecv(in->comm));
    }
    return NULL;
}

static void rings(void) {
    static Communicator all[COMMUNICATORS];
    pthread_t threads[COMMUNICATORS];
    /* Keeps an endpoint open however the threads are scheduled, for one line of statistics. */
    void *listener;
    OK(net->listen(0, (char[NCCL_NET_HANDLE_MAXSIZE]){0}, &listener));
    for (int at = 0; at < COMMUNICATORS; at++) {
        all[at].first_line = at * CHANNELS;
        OK(pthread_create(&threads[at], NULL, serve, &all[at]));
    }
    for (int at = 0; at < COMMUNICATORS; at++) OK(pthread_join(threads[at], NULL));
    OK(net->closeListen(listener));
}

static void *big_buffer(void) {
    return mmap(NULL, BIG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Either end closes with requests pending and unmaps their buffers. Another connection lives on. */
static void aborts(void) {
    void *comms[3], *request, *buffer = big_buffer();
    char word[8] = "";
    int len = sizeof word;
    for (int at = 0; at < 3; at++) comms[at] = rank ? accept_on(at) : connect_to(1, at);
    if (rank == 0) {
        CHECK(send_whole(comms[0], "late", 5) != ncclInvalidUsage);
        for (int at = 0; at < 8; at++) OK(net->isend(comms[1], buffer, BIG, 0, NULL, &request));
        shared->step = 1;
        OK(net->closeSend(comms[1]) || munmap(buffer, BIG));
        OK(send_whole(comms[2], "alive", 6));
        while (send_whole(comms[0], "late", 5) != ncclRemoteError) {}
        OK(net->closeSend(comms[0]) || net->closeSend(comms[2]));
    } else {
        for (int at = 0; at < 8; at++) OK(post_recv(comms[0], buffer, BIG, &request));
        OK(net->closeRecv(comms[0]) || munmap(buffer, BIG));
        reach(&shared->step, 1);
        OK(net->closeRecv(comms[1]));
        OK(recv_whole(comms[2], word, &len) || strcmp(word, "alive"));
        CHECK(recv_whole(comms[2], word, &len) == ncclRemoteError);
        OK(net->closeRecv(comms[2]));
    }
}

/* A close does not wait for ever on a rank that has stopped. */
static void stalls(void) {
    if (rank == 1) {
        void *receiver = accept_on(0), *buffer = big_buffer();
        shared->pid = getpid();
        reach(&shared->step, 1);
        int len = BIG;
        CHECK(recv_whole(receiver, buffer, &len) == ncclRemoteError);
        OK(net->closeRecv(receiver));
        return;
    }
    void *sender = connect_to(1, 0), *buffer = big_buffer(), *request;
    reach(&shared->pid, 1);
    OK(kill(shared->pid, SIGSTOP));
    OK(net->isend(sender, buffer, BIG, 0, NULL, &request));
    OK(net->closeSend(sender) || munmap(buffer, BIG));
    shared->step = 1;
    OK(kill(shared->pid, SIGCONT));
}

/* What a rank sent before it died arrives, and then every call on it fails. */
static void deaths(void) {
    char word[8] = "";
    int len = sizeof word;
    if (rank == 0) {
        accept_on(0);
        OK(send_whole(connect_to(1, 0), "last", 5));
        reach(&shared->step, 1);
        _exit(0);
    }
    void *sender = connect_to(0, 0), *receiver = accept_on(0), *again = NULL;
    shared->step = 1;
    while (send_whole(sender, word, 1) != ncclRemoteError) usleep(1000);
    OK(recv_whole(receiver, word, &len) || strcmp(word, "last"));
    CHECK(recv_whole(receiver, word, &len) == ncclRemoteError);
    int status;
    while (!(status = net->connect(0, letter(0, 0), &again, NULL))) CHECK(!again);
    CHECK(status == ncclRemoteError);
    OK(net->closeSend(sender) || net->closeRecv(receiver));
}

/* A process may connect to itself, as NCCL's proxies do. */
static void mistakes(void) {
    void *listener = listen_on(0), *sender = connect_to(0, 0), *receiver = NULL, *other;
    while (!receiver) OK(net->accept(listener, &receiver, NULL));
    char word[4], nonsense[NCCL_NET_HANDLE_MAXSIZE] = "nonsense";
    int len = sizeof word;
    CHECK(net->regMr(sender, word, len, NCCL_PTR_CUDA, &other) == ncclInvalidUsage);
    CHECK(net->connect(0, nonsense, &other, NULL) == ncclInvalidUsage && !other);
    OK(send_whole(sender, "too long", 9));
    CHECK(recv_whole(receiver, word, &len) == ncclInvalidUsage);
    OK(net->closeListen(listener) || net->closeSend(sender) || net->closeRecv(receiver));
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
        int ranks;
    } scenarios[] = {{"rings", rings, RANKS}, {"aborts", aborts, 2},    {"stalls", stalls, 2},
                     {"deaths", deaths, 2},   {"mistakes", mistakes, 1}};
    int at = 0, status;
    while (strcmp(scenarios[at].name, arguments[1])) CHECK(++at < COUNT(scenarios));
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (rank = 0; rank < scenarios[at].ranks; rank++) {
        if (fork()) continue;
        load();
        scenarios[at].run();
        return 0;
    }
    int failed = 0;
    while (wait(&status) > 0) failed |= status;
    return failed != 0;
}
