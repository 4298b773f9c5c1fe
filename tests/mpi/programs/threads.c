// ranks: 2
// skip: cm
/* Threads send, receive, probe and use a window at once. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 300, LONGEST = 100000 };
static const int SIZES[] = {0, 8, 500, 20000, LONGEST};
static MPI_Win window;

static void *work(void *argument) {
    int tag = (intptr_t)argument;
    unsigned char *out = malloc(LONGEST), *in = malloc(LONGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int len = SIZES[(round + tag) % COUNT(SIZES)];
        MPI_Request send, receive;
        MPI_Message message;
        MPI_Status status;
        fill(out, len, round + tag);
        (round % 2 ? MPI_Isend : MPI_Issend)(out, len, MPI_BYTE, !rank, tag, WORLD, &send);
        if (round % 3 == 0) {
            MPI_Recv(in, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, &status);
        } else if (round % 3 == 1) {
            MPI_Irecv(in, LONGEST, MPI_BYTE, !rank, tag, WORLD, &receive);
            MPI_Wait(&receive, &status);
        } else {
            MPI_Mprobe(!rank, tag, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, LONGEST, MPI_BYTE, &message, &status);
        }
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(describes(&status, !rank, tag, len) && holds(in, len, round + tag));

        int64_t one = 1, before;
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, !rank, 0, MPI_SUM, window);
        MPI_Win_flush(!rank, window);
    }
    free(out), free(in);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    static int64_t total;
    start(MPI_THREAD_MULTIPLE);
    MPI_Win_create(&total, sizeof total, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(total == THREADS * ROUNDS);
    return MPI_Finalize();
}
