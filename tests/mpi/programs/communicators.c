// ranks: 2
// skip: ob1
/* More communicators than 16 bits can number, all using one tag. */
#include "check.h"

enum { COMMS = 100000, BURST = 100 };
static MPI_Comm comms[COMMS];

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    /* Each burst is spread over the whole range, and received in the opposite order. */
    for (int first = 0; first < COMMS / BURST; first++) {
        int values[BURST], got;
        MPI_Request requests[BURST];
        for (int i = 0; i < BURST; i++) {
            values[i] = first + i * (COMMS / BURST);
            MPI_Isend(&values[i], 1, MPI_INT, !rank, 0, comms[values[i]], &requests[i]);
        }
        for (int i = BURST - 1; i >= 0; i--) {
            MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[values[i]], MPI_STATUS_IGNORE);
            CHECK(got == values[i]);
        }
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    }
    /* Identifiers that differ only above bit 16. */
    int low = 0, high = 1 << 16, got;
    MPI_Request requests[2];
    MPI_Isend(&low, 1, MPI_INT, !rank, 0, comms[low], &requests[0]);
    MPI_Isend(&high, 1, MPI_INT, !rank, 0, comms[high], &requests[1]);
    MPI_Recv(&got, 1, MPI_INT, !rank, 0, comms[high], MPI_STATUS_IGNORE);
    CHECK(got == high);
    MPI_Recv(&got, 1, MPI_INT, !rank, 0, comms[low], MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = COMMS - 1; i >= 0; i--) MPI_Comm_free(&comms[i]);
    return MPI_Finalize();
}
