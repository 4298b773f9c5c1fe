/* Two ranks that disagree on a tag, and so wait for ever. */
#include "../programs/check.h"

int main(void) {
    start(MPI_THREAD_SINGLE);
    int word = 0;
    if (rank == 0) MPI_Ssend(&word, 1, MPI_INT, 1, 7, WORLD);
    else MPI_Recv(&word, 1, MPI_INT, 0, 8, WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
