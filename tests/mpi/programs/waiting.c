// ranks: 2
// skip: ob1
/* MPI_Waitall over every kind of request, and with a failure behind one that cannot end yet. */
#include "check.h"

enum { MANY = 300, ROUNDS = 20, LATE = 1000 };

/* Tags arrive shuffled, before or after their receives, with every length of a short message. */
static void exchange(int round) {
    static unsigned char out[MANY][40], in[MANY][40];
    static MPI_Request requests[2 * MANY + 3];
    static MPI_Status statuses[2 * MANY + 3];
    int peer = 1 - rank, kept = round, got = -1, early = round % 2;
    MPI_Request persistent;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < MANY; i++) {
            int tag = (i * 7 + round) % MANY;
            if (pass == early) {
                fill(out[tag], tag % 41, tag + round);
                MPI_Isend(out[tag], tag % 41, MPI_BYTE, peer, tag, WORLD, &requests[MANY + i]);
            } else {
                MPI_Irecv(in[i], 40, MPI_BYTE, i % 3 ? peer : MPI_ANY_SOURCE, i, WORLD, &requests[i]);
            }
        }
        MPI_Barrier(WORLD);
    }
    requests[2 * MANY] = MPI_REQUEST_NULL;
    MPI_Recv_init(&got, 1, MPI_INT, peer, LATE, WORLD, &persistent);
    MPI_Start(&persistent);
    requests[2 * MANY + 1] = persistent;
    MPI_Send(&kept, 1, MPI_INT, peer, LATE, WORLD);
    MPI_Ibarrier(WORLD, &requests[2 * MANY + 2]);

    CHECK(MPI_Waitall(COUNT(requests), requests, statuses) == MPI_SUCCESS);
    for (int i = 0; i < MANY; i++) {
        CHECK(describes(&statuses[i], peer, i, i % 41) && holds(in[i], i % 41, i + round));
        CHECK(requests[i] == MPI_REQUEST_NULL && requests[MANY + i] == MPI_REQUEST_NULL);
    }
    CHECK(got == round && requests[2 * MANY + 1] == persistent);
    CHECK(describes(&statuses[2 * MANY + 1], peer, LATE, sizeof got));
    MPI_Request_free(&persistent);
}

static void fail_behind_a_pending_receive(void) {
    int values[2] = {1, 2};
    MPI_Request requests[3];
    MPI_Status statuses[3];
    if (rank == 1) {
        MPI_Send(values, 1, MPI_INT, 0, 0, WORLD);
        MPI_Send(values, 2, MPI_INT, 0, 2, WORLD);
        MPI_Recv(NULL, 0, MPI_INT, 0, LATE, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(values, 1, MPI_INT, 0, 1, WORLD);
        return;
    }
    int got[3];
    for (int tag = 0; tag < 3; tag++) MPI_Irecv(&got[tag], 1, MPI_INT, 1, tag, WORLD, &requests[tag]);
    CHECK(class_of(MPI_Waitall(3, requests, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_PENDING);
    CHECK(class_of(statuses[2].MPI_ERROR) == MPI_ERR_TRUNCATE);
    MPI_Send(NULL, 0, MPI_INT, 1, LATE, WORLD);
    CHECK(MPI_Wait(&requests[1], &statuses[1]) == MPI_SUCCESS && describes(&statuses[1], 1, 1, sizeof(int)));
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < ROUNDS; round++) exchange(round);
    fail_behind_a_pending_receive();
    return MPI_Finalize();
}
