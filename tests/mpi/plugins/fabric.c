/* Uses the provider through libfabric, between two endpoints. Prints what it has checked. */
#include <poll.h>
#include <pthread.h>

#include "common.h"
#include "fabric2.h"

enum { A, B, KEY = 42 };

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_ep *a, *b;
static struct fid_cq *sent, *received;
static struct fid_cntr *writes;
static struct fi_cq_err_entry failure;
static struct fi_context contexts[2];
static fi_addr_t source;
static uint64_t sent_binding = FI_TRANSMIT;

/* Retries a post while the provider asks for that. */
#define POST(call)                                                                             \
    do {                                                                                       \
        ssize_t code;                                                                          \
        while ((code = (call)) == -FI_EAGAIN) fi_cq_read(sent, NULL, 0);                       \
        CHECK(code == 0 && #call);                                                             \
    } while (0)

static struct fi_info *usual_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("tagwire");
    hints->ep_attr->type = FI_EP_RDM;
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_SOURCE;
    hints->caps |= FI_DIRECTED_RECV;
    return hints;
}

static struct fid_ep *open_endpoint(void) {
    struct fid_ep *ep;
    char name[FI_NAME_MAX];
    size_t len = 0;
    OK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_enable(ep) == -FI_ENOAV);
    OK(fi_ep_bind(ep, &av->fid, 0));
    OK(fi_ep_bind(ep, &sent->fid, sent_binding) || fi_ep_bind(ep, &received->fid, FI_RECV));
    OK(fi_ep_bind(ep, &writes->fid, FI_WRITE));
    CHECK(fi_getname(&ep->fid, NULL, &len) == -FI_ETOOSMALL && len <= sizeof name);
    OK(fi_getname(&ep->fid, name, &len));
    CHECK(fi_av_insert(av, name, 1, NULL, 0, NULL) == 1);
    return ep;
}

static void open_all(struct fi_info *hints) {
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    OK(fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    OK(fi_cq_open(domain, &queue, &sent, NULL) || fi_cq_open(domain, &queue, &received, NULL));
    OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &writes, NULL));
    a = open_endpoint();
    b = open_endpoint();
}

static void start(struct fi_info *hints) {
    open_all(hints);
    OK(fi_enable(a) || fi_enable(b));
}

static void stop(const char *checked) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_read(sent, &entry, 1) == -FI_EAGAIN && fi_cq_read(received, &entry, 1) == -FI_EAGAIN);
    CHECK(fi_close(&sent->fid) == -FI_EBUSY && fi_close(&domain->fid) == -FI_EBUSY);
    fid_t all[] = {&a->fid,      &b->fid,  &sent->fid,   &received->fid,
                   &writes->fid, &av->fid, &domain->fid, &fabric->fid};
    for (int at = 0; at < COUNT(all); at++) OK(fi_close(all[at]));
    fi_freeinfo(info);
    puts(checked);
}

static struct fi_cq_tagged_entry next(struct fid_cq *queue) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_sreadfrom(queue, &entry, 1, &source, NULL, 30000) == 1);
    return entry;
}

static int next_error(struct fid_cq *queue) {
    /* Leaves room for the fields of a library that is newer than the headers. */
    struct fi_cq_err_entry room[2] = {0};
    CHECK(fi_cq_sread(queue, room, 1, NULL, 30000) == -FI_EAVAIL);
    CHECK(fi_cq_readerr(queue, room, 0) == 1);
    return (failure = *room).err;
}

static void expect(fi_addr_t from, uint64_t tag, uint64_t ignore, const char *word) {
    char got[8] = "";
    OK(fi_trecv(b, got, sizeof got, NULL, from, tag, ignore, got));
    CHECK(next(received).op_context == got && !strcmp(got, word));
}

static void say(fi_addr_t to, uint64_t tag, const char *word) {
    POST(fi_tinject(a, word, strlen(word), to, tag));
}

static void hints(void) {
    for (int which = 0; which < 5; which++) {
        struct fi_info *hints = usual_hints();
        if (which == 0) hints->ep_attr->type = FI_EP_MSG;
        if (which == 1) hints->caps |= FI_HMEM;
        if (which == 2) hints->tx_attr->msg_order = FI_ORDER_WAW;
        if (which == 3) hints->addr_format = FI_SOCKADDR_IN;
        const char *node = which == 4 ? "127.0.0.1" : NULL;
        CHECK(fi_getinfo(fi_version(), node, NULL, 0, hints, &info) == -FI_ENODATA);
        fi_freeinfo(hints);
    }
    puts("hints");
}

static void messages(void) {
    enum { LEN = 3 << 20 };
    static unsigned char out[LEN], in[LEN];
    start(usual_hints());
    fill(out, LEN, 1);
    struct iovec from[] = {{out, 5}, {out + 5, LEN - 5}}, to[] = {{in, 999}, {in + 999, LEN - 999}};
    OK(fi_sendv(a, from, NULL, 2, B, out) || fi_recvv(b, to, NULL, 2, FI_ADDR_UNSPEC, in));
    memset(from, 0, sizeof from), memset(to, 0, sizeof to);
    struct fi_cq_tagged_entry entry = next(received);
    CHECK(entry.len == LEN && entry.flags == (FI_MSG | FI_RECV) && source == A && holds(in, LEN, 1));
    CHECK(next(sent).op_context == out);

    POST(fi_tinjectdata(a, "too long", 8, 77, B, 5));
    OK(fi_trecv(b, in, 3, NULL, A, 0, 0xF, in));
    CHECK(next_error(received) == FI_ETRUNC && failure.len == 3 && failure.olen == 5);
    CHECK(failure.tag == 5 && failure.data == 77 && failure.flags & FI_REMOTE_CQ_DATA);

    OK(fi_trecv(b, in, 8, NULL, A, 6, 0, in) || fi_cancel(&b->fid, in));
    CHECK(next_error(received) == FI_ECANCELED && failure.op_context == in);

    size_t min_free = 4;
    OK(fi_setopt(&b->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_free, sizeof min_free));
    struct fi_msg many = {&(struct iovec){in, 10}, NULL, 1, FI_ADDR_UNSPEC, in};
    OK(fi_recvmsg(b, &many, FI_MULTI_RECV));
    for (int at = 0; at < 2; at++) {
        POST(fi_inject(a, "four", 4, B));
        entry = next(received);
        CHECK(entry.len == 4 && !memcmp(entry.buf, "four", 4) && entry.op_context == in);
    }
    CHECK(next(received).flags == FI_MULTI_RECV);

    CHECK(fi_send(a, out, 1, NULL, 2, NULL) == -FI_EINVAL);
    OK(fi_av_remove(av, &(fi_addr_t){A}, 1, 0));
    CHECK(fi_send(b, out, 1, NULL, A, NULL) == -FI_EINVAL);
    stop("messages");
}

static void probes(void) {
    char got[8] = "";
    struct fi_msg_tagged probe = {&(struct iovec){got, 8}, NULL, 1, A, 1, 0, &contexts[0]};
    start(usual_hints());
    OK(fi_trecvmsg(b, &probe, FI_PEEK));
    CHECK(next_error(received) == FI_ENOMSG);
    say(B, 1, "claimed"), say(B, 1, "junk"), say(B, 1, "left"), say(B, 2, "last");
    expect(A, 2, 0, "last");
    OK(fi_trecvmsg(b, &probe, FI_PEEK | FI_CLAIM));
    CHECK(next(received).len == 7);
    probe.context = &contexts[1];
    OK(fi_trecvmsg(b, &probe, FI_PEEK | FI_DISCARD));
    CHECK(next(received).len == 4);
    expect(A, 1, 0, "left");
    probe.context = &contexts[0];
    OK(fi_trecvmsg(b, &probe, FI_CLAIM));
    CHECK(next(received).op_context == &contexts[0] && !strcmp(got, "claimed"));
    stop("probes");
}

static struct fid_mr *expose(void *memory, size_t len) {
    struct fid_mr *region, *twin;
    uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE;
    OK(fi_mr_reg(domain, memory, len, access, 0, KEY, 0, &region, NULL));
    CHECK(fi_mr_key(region) == KEY);
    CHECK(fi_mr_reg(domain, memory, len, access, 0, KEY, 0, &twin, NULL) == -FI_ENOKEY);
    return region;
}

static void one_sided(void) {
    static int64_t cells[4];
    int64_t value = 5, wanted = 12, old, back[4];
    start(usual_hints());
    struct fid_mr *region = expose(cells, sizeof cells);
    POST(fi_inject_write(a, &value, 8, B, 8, KEY));
    OK(fi_cntr_wait(writes, 1, 30000));
    CHECK(cells[1] == 5 && fi_cntr_wait(writes, 2, 1) == -FI_ETIMEDOUT);
    OK(fi_writedata(a, &wanted, 8, NULL, 99, B, 16, KEY, NULL));
    struct fi_cq_tagged_entry entry = next(received);
    CHECK(entry.data == 99 && entry.flags & FI_REMOTE_WRITE && cells[2] == 12);
    CHECK(next(sent).flags == (FI_RMA | FI_WRITE));

    OK(fi_fetch_atomic(a, &value, 1, NULL, &old, NULL, B, 8, KEY, FI_INT64, FI_PROD, NULL));
    CHECK(next(sent).flags == (FI_ATOMIC | FI_READ) && old == 5);
    OK(fi_compare_atomic(a, &value, 1, NULL, &wanted, NULL, &old, NULL, B, 16, KEY, FI_INT64,
                         FI_CSWAP, NULL));
    next(sent);
    OK(fi_read(a, back, sizeof back, NULL, B, 0, KEY, back));
    CHECK(next(sent).op_context == back && old == 12 && back[1] == 25 && back[2] == 5);
    CHECK(fi_atomic(a, &value, 1, NULL, B, 0, KEY, FI_DOUBLE, FI_BOR, NULL) == -FI_EOPNOTSUPP);

    OK(fi_close(&region->fid) || fi_write(a, &value, 8, NULL, B, 0, KEY, &value));
    CHECK(fi_cntr_wait(writes, 3, 30000) == -FI_EAVAIL && fi_cntr_readerr(writes) == 1);
    CHECK(next_error(sent) == FI_EACCES && failure.op_context == &value && cells[0] == 0);
    CHECK(strstr(fi_cq_strerror(sent, failure.prov_errno, failure.err_data, NULL, 0), "key"));
    stop("one-sided");
}

static void *speak_later(void *signals) {
    usleep(50000);
    if (signals) OK(fi_cq_signal(received));
    else say(B, 1, "wake");
    return NULL;
}

static void waits(void) {
    struct fi_info *hints = usual_hints();
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    start(hints);
    char got[8];
    pthread_t thread;
    struct fi_cq_tagged_entry entry;
    struct pollfd descriptor = {.events = POLLIN};
    fid_t queue = &received->fid;
    OK(fi_control(queue, FI_GETWAIT, &descriptor.fd) || fi_trecv(b, got, 8, NULL, A, 1, 0, NULL));
    OK(pthread_create(&thread, NULL, speak_later, NULL));
    do {
        if (fi_trywait(fabric, &queue, 1) == 0) CHECK(poll(&descriptor, 1, 30000) == 1);
    } while (fi_cq_read(received, &entry, 1) != 1);
    OK(pthread_join(thread, NULL) || pthread_create(&thread, NULL, speak_later, got));
    CHECK(fi_cq_sread(received, &entry, 1, NULL, -1) == -FI_EAGAIN);
    OK(pthread_join(thread, NULL));
    stop("waits");
}

/* Posts one operation with FI_INJECT and no completion as an endpoint's first, and closes it. */
static void inject_and_close(uint64_t kind, uint64_t level, size_t len) {
    int64_t value = 7;
    struct iovec bytes = {&value, len};
    uint64_t flags = FI_INJECT | level;
    struct fid_ep *ep = open_endpoint();
    OK(fi_enable(ep));
    struct fi_msg message = {&bytes, NULL, 1, B};
    struct fi_msg_tagged tagged = {&bytes, NULL, 1, B, 3};
    struct fi_msg_rma put = {&bytes, NULL, 1, B, &(struct fi_rma_iov){0, 8, KEY}, 1};
    struct fi_msg_atomic sum = {
        &(struct fi_ioc){&value, 1}, NULL, 1, B, &(struct fi_rma_ioc){0, 1, KEY}, 1, FI_INT64, FI_SUM};
    if (kind == FI_MSG) POST(fi_sendmsg(ep, &message, flags));
    if (kind == FI_TAGGED) POST(fi_tsendmsg(ep, &tagged, flags));
    if (kind == FI_RMA) POST(fi_writemsg(ep, &put, flags));
    if (kind == FI_ATOMIC) POST(fi_atomicmsg(ep, &sum, flags));
    value = 0;
    OK(fi_close(&ep->fid));
}

static void closing(void) {
    static int64_t cell;
    uint64_t levels[] = {0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
    struct fi_info *hints = usual_hints();
    /* The target has to answer the dial while this thread is in fi_close. */
    hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
    sent_binding = FI_TRANSMIT | FI_SELECTIVE_COMPLETION;
    start(hints);
    struct fid_mr *region = expose(&cell, sizeof cell);
    for (int at = 0; at < COUNT(levels); at++) {
        int64_t got = 0;
        inject_and_close(FI_MSG, levels[at], 8);
        OK(fi_recv(b, &got, 8, NULL, FI_ADDR_UNSPEC, NULL));
        CHECK(next(received).len == 8 && got == 7);
        inject_and_close(FI_TAGGED, levels[at], 0);
        OK(fi_trecv(b, &got, 8, NULL, FI_ADDR_UNSPEC, 3, 0, NULL));
        CHECK(next(received).len == 0);
    }
    for (int wanted = 7; wanted <= 14; wanted += 7) {
        inject_and_close(wanted == 7 ? FI_RMA : FI_ATOMIC, 0, 8);
        for (int tries = 0; __atomic_load_n(&cell, __ATOMIC_ACQUIRE) != wanted; tries++)
            CHECK(tries < 30000 && poll(NULL, 0, 1) == 0);
    }
    OK(fi_close(&region->fid));
    sent_binding = FI_TRANSMIT;
    stop("closing");
}

static void start_with_format(uint64_t format) {
    struct fi_info *hints = usual_hints();
    hints->ep_attr->mem_tag_format = format;
    start(hints);
    CHECK(info->ep_attr->mem_tag_format == format);
}

static void mpi_tags(void) {
    start_with_format(FI_TAG_MPI);
    say(B, fi_tag_mpi(-7, 1), "one"), say(B, fi_tag_mpi(3, 2), "two"), say(B, fi_tag_mpi(9, 0), "0");
    expect(FI_ADDR_UNSPEC, fi_tag_mpi(0, 0), FI_MPI_IGNORE_TAG, "0");
    expect(A, fi_tag_mpi(3, 0), FI_MPI_IGNORE_PAYLOAD, "two");
    expect(A, 0, FI_MPI_IGNORE_TAG | FI_MPI_IGNORE_PAYLOAD, "one");
    CHECK(fi_trecv(b, NULL, 0, NULL, A, 0, 0xF, NULL) == -FI_EINVAL);
    CHECK(fi_tsend(a, NULL, 0, NULL, B, 1ull << 40, NULL) == -FI_EINVAL);
    stop("FI_TAG_MPI");
}

static void ccl_tags(void) {
    start_with_format(FI_TAG_CCL);
    say(B, 1, "first"), say(B, 2, "other"), say(B, 1, "second");
    expect(A, 2, 0, "other"), expect(A, 1, 0, "first"), expect(A, 1, 0, "second");
    CHECK(fi_trecv(b, NULL, 0, NULL, A, 0, 1, NULL) == -FI_EINVAL);
    CHECK(fi_trecv(b, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL) == -FI_EINVAL);
    stop("FI_TAG_CCL");
}

static void groups(void) {
    struct fi_info *hints = usual_hints();
    MAX_GROUP_ID(hints->domain_attr) = 1000;
    start(hints);
    CHECK(MAX_GROUP_ID(info->domain_attr) >= 1000);
    say(fi_group_addr(B, 7), 1, "seven"), say(fi_group_addr(B, 1000), 1, "many"), say(B, 1, "none");
    expect(FI_ADDR_UNSPEC, 1, 0, "none");
    expect(fi_group_addr(UINT32_MAX, 1000), 1, 0, "many");
    expect(fi_group_addr(A, 7), 1, 0, "seven");
    stop("peer groups");
}

static void new_atomics(void) {
    /* Each works out 3 - 1 = 2. */
    static const struct {
        int type, size;
        uint64_t three, one, two;
    } rows[] = {{FI_FLOAT16, 2, 0x4200, 0x3C00, 0x4000}, {FI_BFLOAT16, 2, 0x4040, 0x3F80, 0x4000},
                {FI_FLOAT8_E4M3, 1, 0x44, 0x38, 0x40},   {FI_FLOAT8_E5M2, 1, 0x42, 0x3C, 0x40},
                {FI_UINT64, 8, 3, 1, 2}};
    static uint64_t cell;
    start(usual_hints());
    struct fid_mr *region = expose(&cell, sizeof cell);
    for (int at = 0; at < COUNT(rows); at++) {
        struct fi_atomic_attr attr;
        uint64_t old = 0;
        OK(fi_query_atomic(domain, rows[at].type, FI_DIFF, &attr, FI_FETCH_ATOMIC));
        CHECK(attr.size == rows[at].size && attr.count > 1);
        cell = rows[at].three;
        OK(fi_fetch_atomic(a, &rows[at].one, 1, NULL, &old, NULL, B, 0, KEY, rows[at].type, FI_DIFF,
                           NULL));
        next(sent);
        CHECK(old == rows[at].three && cell == rows[at].two);
        OK(fi_atomic(a, &rows[at].one, 1, NULL, B, 0, KEY, rows[at].type, FI_SUM, NULL));
        next(sent);
        CHECK(cell == rows[at].three);
    }
    OK(fi_close(&region->fid));
    stop("new atomics");
}

static int set_size(int option, size_t size) {
    return fi_setopt(&a->fid, FI_OPT_ENDPOINT, option, &size, sizeof size);
}

static size_t size_of(int option) {
    size_t size, len = sizeof size;
    OK(fi_getopt(&a->fid, FI_OPT_ENDPOINT, option, &size, &len));
    return size;
}

static void size_options(void) {
    open_all(usual_hints());
    for (int option = FI_OPT_MAX_MSG_SIZE; option <= FI_OPT_INJECT_ATOMIC_SIZE; option++) {
        size_t lower = 100 - option;
        CHECK(set_size(option, size_of(option) + 1) == -FI_EINVAL);
        CHECK(set_size(option, lower) == 0 && size_of(option) == lower);
    }
    OK(set_size(FI_OPT_MAX_TAGGED_SIZE, 4) || fi_enable(a) || fi_enable(b));
    CHECK(size_of(FI_OPT_INJECT_TAGGED_SIZE) == 4);
    CHECK(set_size(FI_OPT_MAX_TAGGED_SIZE, 3) == -FI_EOPBADSTATE);
    CHECK(fi_tsend(a, "fives", 5, NULL, B, 1, NULL) == -FI_EMSGSIZE);
    say(B, 1, "four");
    expect(A, 1, 0, "four");
    stop("size options");
}

int main(void) {
    setlinebuf(stdout);
    hints(), messages(), probes(), one_sided(), waits(), closing();
    if (FI_MAJOR(fi_version()) >= 2) mpi_tags(), ccl_tags(), groups(), new_atomics(), size_options();
}
