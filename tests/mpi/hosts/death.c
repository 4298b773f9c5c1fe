/* Rank 1 dies. Whatever rank 0 then asks of it fails, and does not hang. */
#include <signal.h>
#include <unistd.h>

#include "../programs/check.h"

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int word = 0;
    if (rank == 1) {
        MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    MPI_Message message;
    CHECK(MPI_Ssend(&word, 1, MPI_INT, 1, 0, WORLD) == MPI_SUCCESS);
    CHECK(MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    CHECK(MPI_Mprobe(1, 0, WORLD, &message, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    CHECK(MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    CHECK(MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD) != MPI_SUCCESS);
    puts("all four failed");
    fflush(stdout);
    _exit(0); /* MPI_Finalize would wait for rank 1. */
}
