/* Every rank puts to, gets from and adds to every rank's window at once, and the sums are exact.
 * First among all ranks, then among those that have the same rank on their nodes. */
#include "common.h"

enum { ROUNDS = 100, FETCHED = 0, ACCUMULATED = 1, SLOTS = 2 };

static void contend(MPI_Comm comm, int allocate) {
    long rank = rank_in(comm), ranks = size_of(comm), one = 1, tickets = 0, *base;
    MPI_Aint bytes = (SLOTS + ranks) * sizeof *base;
    MPI_Win window;
    if (allocate) MPI_Win_allocate(bytes, sizeof *base, MPI_INFO_NULL, comm, &base, &window);
    else MPI_Win_create(base = malloc(bytes), bytes, sizeof *base, MPI_INFO_NULL, comm, &window);
    memset(base, 0, bytes);
    MPI_Barrier(comm);

    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ROUNDS * ranks; i++) {
        long target = i % ranks, ticket, mark = rank * 1000000 + i, seen;
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, target, FETCHED, MPI_SUM, window);
        MPI_Accumulate(&one, 1, MPI_LONG, target, ACCUMULATED, 1, MPI_LONG, MPI_SUM, window);
        MPI_Put(&mark, 1, MPI_LONG, target, SLOTS + rank, 1, MPI_LONG, window);
        MPI_Win_flush(target, window);
        MPI_Get(&seen, 1, MPI_LONG, target, SLOTS + rank, 1, MPI_LONG, window);
        MPI_Win_flush(target, window);
        REQUIRE(seen == mark);
        tickets += ticket;
    }
    MPI_Win_unlock_all(window);

    /* Each counter handed out each of 0 .. total - 1 once. */
    long total = ROUNDS * ranks;
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, comm);
    REQUIRE(tickets == ranks * total * (total - 1) / 2);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    REQUIRE(base[FETCHED] == total && base[ACCUMULATED] == total);
    MPI_Win_unlock(rank, window);
    MPI_Win_free(&window);
    if (!allocate) free(base);
}

int main(int argc, char **argv) {
    MPI_Comm across;
    MPI_Init(&argc, &argv);
    MPI_Comm_split(MPI_COMM_WORLD, rank_on_node(), 0, &across);
    for (int allocate = 0; allocate < 2; allocate++) {
        contend(MPI_COMM_WORLD, allocate);
        contend(across, allocate);
    }
    MPI_Comm_free(&across);
    return MPI_Finalize();
}
