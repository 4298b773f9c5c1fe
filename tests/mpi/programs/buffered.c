// ranks: 2
// skip: cm
/* A persistent buffered send takes fresh data at each start, and a full buffer is an error. */
#include "check.h"

enum { LEN = 50000, ROUNDS = 4 };
static int values[2 * LEN];

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Datatype alternate;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &alternate);
    MPI_Type_commit(&alternate);
    int room = ROUNDS * (LEN * sizeof(int) + MPI_BSEND_OVERHEAD);
    void *attached = malloc(room);
    MPI_Buffer_attach(attached, room);

    if (rank == 0) {
        MPI_Request request;
        MPI_Bsend_init(values, LEN, alternate, 1, 0, WORLD, &request);
        for (int round = 0; round < ROUNDS; round++) {
            for (int i = 0; i < LEN; i++) values[2 * i] = round + i;
            CHECK(MPI_Start(&request) == MPI_SUCCESS);
            CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        }
        MPI_Request_free(&request);
    }
    MPI_Barrier(WORLD);
    for (int round = 0; rank == 1 && round < ROUNDS; round++) {
        CHECK(MPI_Recv(values, LEN, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        for (int i = 0; i < LEN; i++) CHECK(values[i] == round + i);
    }
    CHECK(class_of(MPI_Bsend(calloc(room, 2), 2 * room, MPI_BYTE, !rank, 1, WORLD)) == MPI_ERR_BUFFER);
    MPI_Buffer_detach(&attached, &room);
    return MPI_Finalize();
}
