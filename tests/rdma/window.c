/* Each rank puts a megabyte to the next rank's window, gets it back, and counts on rank 0. */
#include "../mpi/hosts/common.h"

enum { WORDS = 1 << 17, COUNTER = WORDS, ROUNDS = 10 };

static long word(long rank, long i) { return rank * 1000003 + i; }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD), one = 1, ticket;
    long next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    long *base = calloc(WORDS + 1, sizeof(long)), *out = calloc(WORDS, sizeof(long));
    long *back = calloc(WORDS, sizeof(long));
    for (long i = 0; i < WORDS; i++) out[i] = word(rank, i);

    MPI_Win window;
    MPI_Win_create(base, (WORDS + 1) * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    MPI_Win_lock_all(0, window);
    MPI_Put(out, WORDS, MPI_LONG, next, 0, WORDS, MPI_LONG, window);
    MPI_Win_flush(next, window);
    MPI_Get(back, WORDS, MPI_LONG, next, 0, WORDS, MPI_LONG, window);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, COUNTER, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    for (long i = 0; i < WORDS; i++) REQUIRE(back[i] == out[i] && base[i] == word(previous, i));
    REQUIRE(base[COUNTER] == (rank == 0 ? ROUNDS * ranks : 0));
    return MPI_Finalize();
}
