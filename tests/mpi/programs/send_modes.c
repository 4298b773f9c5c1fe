// ranks: 2
/* Every send mode, blocking, non-blocking and persistent, to a peer and to self. */
#include "check.h"

enum { LONGEST = 3 << 20 };
static const int SIZES[] = {0, 1, 8, 49, 1000, 4097, 40000, 300001, LONGEST};
static unsigned char out[LONGEST], in[LONGEST];

typedef int blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int requesting(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
static blocking *const BLOCKING[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
static requesting *const REQUESTING[] = {MPI_Isend,     MPI_Issend,     MPI_Irsend,     MPI_Ibsend,
                                         MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
enum { MODES = 4, PERSISTENT = 2 * MODES };

static void exchange(int peer, int way, int len) {
    MPI_Request receive, send = MPI_REQUEST_NULL;
    MPI_Status status;
    fill(out, len, rank + way);
    MPI_Irecv(in, LONGEST, MPI_BYTE, peer, way, WORLD, &receive);
    MPI_Barrier(WORLD);
    if (way < MODES) BLOCKING[way](out, len, MPI_BYTE, peer, way, WORLD);
    else REQUESTING[way - MODES](out, len, MPI_BYTE, peer, way, WORLD, &send);
    if (way >= PERSISTENT) MPI_Start(&send);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    memset(out, 0, len);
    MPI_Wait(&receive, &status);
    CHECK(describes(&status, peer, way, len) && holds(in, len, peer + way));
    if (way >= PERSISTENT) MPI_Request_free(&send);
}

static void synchronous_send_waits_for_the_receive(void) {
    int value = 5, done;
    MPI_Request request;
    if (rank == 0) MPI_Issend(&value, 1, MPI_INT, 1, 0, WORLD, &request);
    if (rank == 1) MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(rank == 1 || !done);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void persistent_requests_restart(void) {
    enum { LEN = 100000 };
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Recv_init(in, LEN, MPI_BYTE, MPI_ANY_SOURCE, 7, WORLD, &requests[0]);
    MPI_Send_init(out, LEN, MPI_BYTE, !rank, 7, WORLD, &requests[1]);
    for (int round = 0; round < 20; round++) {
        fill(out, LEN, round);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        CHECK(describes(&statuses[0], !rank, 7, LEN) && holds(in, LEN, round));
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void a_send_outlives_its_request_and_communicator(void) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    fill(out, LONGEST, 9);
    if (rank == 0) {
        MPI_Isend(out, LONGEST, MPI_BYTE, 1, 0, comm, &request);
        MPI_Request_free(&request);
    } else {
        MPI_Irecv(in, LONGEST, MPI_BYTE, 0, 0, comm, &request);
        request = MPI_Request_f2c(MPI_Request_c2f(request));
    }
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(rank == 0 || holds(in, LONGEST, 9));
    MPI_Barrier(WORLD);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    int room = 2 * (LONGEST + MPI_BSEND_OVERHEAD);
    void *attached = malloc(room);
    MPI_Buffer_attach(attached, room);
    for (int peer = 0; peer < 2; peer++)
        for (int way = 0; way < 3 * MODES; way++)
            for (int size = 0; size < COUNT(SIZES); size++) exchange(rank ^ peer, way, SIZES[size]);
    MPI_Buffer_detach(&attached, &room);
    synchronous_send_waits_for_the_receive();
    persistent_requests_restart();
    a_send_outlives_its_request_and_communicator();
    return MPI_Finalize();
}
