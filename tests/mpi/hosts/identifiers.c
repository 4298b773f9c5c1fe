/* Lowers Open MPI's bound on context ids, which no real job reaches, and uses them all up. */
#include "ompi_config.h"

#include "common.h"
#include "ompi/mca/pml/pml.h"

enum { BOUND = 200 };

int main(int argc, char **argv) {
    MPI_Comm comms[BOUND + 1];
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REQUIRE(mca_pml.pml_max_contextid == INT32_MAX);
    mca_pml.pml_max_contextid = BOUND;

    int made = 0, ranks = size_of(MPI_COMM_WORLD), rank = rank_in(MPI_COMM_WORLD);
    while (MPI_Comm_dup(MPI_COMM_WORLD, &comms[made]) == MPI_SUCCESS) REQUIRE(++made < BOUND);
    REQUIRE(made > BOUND / 2);

    /* Every rank stopped at the same one, and those that were made still keep their messages apart. */
    MPI_Request sends[BOUND];
    int values[BOUND], seen;
    for (int i = 0; i < made; i++) {
        values[i] = made * BOUND + i;
        MPI_Isend(&values[i], 1, MPI_INT, (rank + 1) % ranks, 0, comms[i], &sends[i]);
    }
    for (int i = made - 1; i >= 0; i--) {
        MPI_Recv(&seen, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], MPI_STATUS_IGNORE);
        REQUIRE(seen == values[i]);
    }
    MPI_Waitall(made, sends, MPI_STATUSES_IGNORE);
    return MPI_Finalize();
}
