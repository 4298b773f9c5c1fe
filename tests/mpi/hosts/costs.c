/* costs send|receive|put: rank 0 does that 12,800 times while callgrind counts.
 * The ranks take turns, so that no counted call has to wait. */
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { BURST = 64, WARM_UP = 20, ROUNDS = 200 };
#define WORLD MPI_COMM_WORLD

static long values[BURST], exposed[BURST];
static MPI_Request requests[BURST];

/* The system call marks the place in a trace of them. */
static void toggle(int round) {
    if (round <= WARM_UP) return;
    getsid(0);
    CALLGRIND_TOGGLE_COLLECT;
}

static void send_all(int peer) {
    for (int i = 0; i < BURST; i++) MPI_Isend(values + i, 1, MPI_LONG, peer, 0, WORLD, requests + i);
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    MPI_Iprobe(peer, 1, WORLD, &(int){0}, MPI_STATUS_IGNORE);
}

static void post_all(int peer) {
    for (int i = 0; i < BURST; i++) MPI_Irecv(values + i, 1, MPI_LONG, peer, 0, WORLD, requests + i);
}

int main(int argc, char **argv) {
    int rank, puts = !strcmp(argv[1], "put"), receives = !strcmp(argv[1], "receive");
    atomic_int *turn;
    MPI_Win shared, window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Win_allocate_shared(rank ? 0 : sizeof *turn, 1, MPI_INFO_NULL, WORLD, &turn, &shared);
    MPI_Win_shared_query(shared, 0, &(MPI_Aint){0}, &(int){0}, &turn);
    *turn = 0;
    if (puts) MPI_Win_create(exposed, sizeof exposed, sizeof *exposed, MPI_INFO_NULL, WORLD, &window);
    if (puts) MPI_Win_lock_all(0, window);
    MPI_Barrier(WORLD);

#define COUNTED(work) do { toggle(round); work; toggle(round); } while (0)
    for (int round = 1; round <= WARM_UP + ROUNDS; round++) {
        if (puts && rank == 0) {
            COUNTED(for (int i = 0; i < BURST; i++) MPI_Put(values + i, 1, MPI_LONG, 1, i, 1, MPI_LONG, window));
            MPI_Win_flush(1, window);
        } else if (!puts && rank == receives) {
            while (round > WARM_UP && *turn != 2 * round) sched_yield();
            COUNTED(send_all(!rank));
            *turn = 2 * round + 1;
        } else if (!puts) {
            COUNTED(post_all(!rank));
            if (round > WARM_UP) *turn = 2 * round;
            while (round > WARM_UP && *turn != 2 * round + 1) sched_yield();
            COUNTED(MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE));
        }
        MPI_Barrier(WORLD);
    }
    if (puts) MPI_Win_unlock_all(window), MPI_Win_free(&window);
    MPI_Win_free(&shared);
    return MPI_Finalize();
}
