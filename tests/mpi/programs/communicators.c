// ranks: 2
// skip: ob1 cm
/* More communicators than 16 bits can number, all using one tag. */
#include "check.h"

/* Most are private, as making one with the peer takes several round trips. */
enum { COMMS = 100000, SHARED_EVERY = 4096 };
static MPI_Comm comms[COMMS];
static MPI_Request requests[COMMS];
static int values[COMMS];

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < COMMS; i++) {
        int shared = i % SHARED_EVERY == 0;
        values[i] = i;
        MPI_Comm_dup(shared ? WORLD : MPI_COMM_SELF, &comms[i]);
        MPI_Isend(&values[i], 1, MPI_INT, shared && !rank, 0, comms[i], &requests[i]);
    }
    for (int i = COMMS - 1, got; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
    }
    MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE);
    for (int i = COMMS - 1; i >= 0; i--) MPI_Comm_free(&comms[i]);
    return MPI_Finalize();
}
