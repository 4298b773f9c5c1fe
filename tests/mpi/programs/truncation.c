// ranks: 2
// skip: ob1
/* A short buffer gets the prefix and an error, posted early or late. (ob1 fails this by itself.) */
#include "check.h"

enum { LONGEST = 5 << 18 }; /* past every eager limit */
static const int SIZES[] = {4, LONGEST, 100, 70000, 8, 9000};
static unsigned char out[LONGEST], in[LONGEST];

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2 * COUNT(SIZES); i++) {
        int len = SIZES[i / 2], early = i % 2, error;
        MPI_Request request;
        fill(out, len, i);
        in[len / 2] = 255;
        if (rank == 0 && early) MPI_Irecv(in, len / 2, MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Barrier(WORLD);
        if (rank == 1) CHECK(MPI_Send(out, len, MPI_BYTE, 0, 0, WORLD) == MPI_SUCCESS);
        if (rank != 0) continue;
        if (!early) MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
        if (early) error = MPI_Wait(&request, MPI_STATUS_IGNORE);
        else error = MPI_Recv(in, len / 2, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(class_of(error) == MPI_ERR_TRUNCATE && holds(in, len / 2, i) && in[len / 2] == 255);
    }
    return MPI_Finalize();
}
