/* burst PREFIX: rank 0 sends a burst, then sleeps outside MPI until rank 1 has received all of it
 * and says so by making a file. Anything that waits for the sender's next call hangs the job.
 * The first burst is the pair's first contact. */
#include "common.h"

enum { MESSAGES = 200, ROUNDS = 4 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int round = 0; round < ROUNDS; round++) {
        char flag[4096];
        long values[MESSAGES];
        MPI_Request requests[MESSAGES];
        snprintf(flag, sizeof flag, "%s.%d", argv[1], round);
        for (int i = 0; i < MESSAGES; i++) {
            requests[i] = MPI_REQUEST_NULL;
            values[i] = round * MESSAGES + i;
            if (rank_in(MPI_COMM_WORLD) == 1) {
                long value;
                MPI_Recv(&value, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                REQUIRE(value == values[i]);
            } else if (round % 2) {
                MPI_Send(&values[i], 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
            } else {
                MPI_Isend(&values[i], 1, MPI_LONG, 1, 0, MPI_COMM_WORLD, &requests[i]);
            }
        }
        if (rank_in(MPI_COMM_WORLD) == 1) REQUIRE(!fclose(fopen(flag, "w")));
        while (access(flag, F_OK)) usleep(1000);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    }
    return MPI_Finalize();
}
