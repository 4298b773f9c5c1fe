// ranks: 2
// skip: cm
/* Each way of ending an epoch completes a long run of operations, and then allows no more. */
#include "check.h"

enum { MANY = 10000 };
enum mode { FENCE, START, LOCK, LOCK_ALL, MODES };

static struct { int64_t written[MANY], constant[MANY], counter; } mine;
static int64_t out[MANY], in[MANY], before[MANY];
static MPI_Win window;

static void operate(int peer, int round) {
    static const int64_t one = 1;
    for (int i = 0; i < MANY; i++) {
        out[i] = i + round;
        in[i] = before[i] = -1;
        MPI_Put(&out[i], 1, MPI_INT64_T, peer, i, 1, MPI_INT64_T, window);
        MPI_Get(&in[i], 1, MPI_INT64_T, peer, MANY + i, 1, MPI_INT64_T, window);
        if (i % 1000 == 0) MPI_Fetch_and_op(&one, &before[i], MPI_INT64_T, peer, 2 * MANY, MPI_SUM, window);
        else MPI_Accumulate(&one, 1, MPI_INT64_T, peer, 2 * MANY, 1, MPI_INT64_T, MPI_SUM, window);
    }
}

static void check_fetched(int peer, int round) {
    for (int i = 0; i < MANY; i++) CHECK(in[i] == 2 * i + peer && (i % 1000 || before[i] == round * MANY + i));
}

static void use_each_mode(int peer) {
    MPI_Group world, other;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &peer, &other);
    for (int round = 0; round < 2 * MODES; round++) {
        enum mode mode = round % MODES;
        if (mode == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
        if (mode == START) MPI_Win_post(other, 0, window), MPI_Win_start(other, 0, window);
        if (mode == LOCK) MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
        if (mode == LOCK_ALL) MPI_Win_lock_all(0, window);
        if (mode >= LOCK) CHECK(MPI_Win_flush(peer, window) == MPI_SUCCESS);
        operate(peer, round);
        if (round >= MODES && mode >= LOCK) {
            mode == LOCK ? MPI_Win_flush_local(peer, window) : MPI_Win_flush_all(window);
            check_fetched(peer, round);
        }
        if (mode == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        if (mode == START) MPI_Win_complete(window), MPI_Win_wait(window);
        if (mode == LOCK) MPI_Win_unlock(peer, window);
        if (mode == LOCK_ALL) MPI_Win_unlock_all(window);
        check_fetched(peer, round);
        CHECK(class_of(MPI_Win_flush(peer, window)) == MPI_ERR_RMA_SYNC);
        if (mode >= LOCK) MPI_Barrier(WORLD);
        for (int i = 0; i < MANY; i++) CHECK(mine.written[i] == i + round);
        MPI_Barrier(WORLD);
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    int peer = 1 - rank;
    for (int i = 0; i < MANY; i++) mine.constant[i] = 2 * i + rank;
    MPI_Win_create(&mine, sizeof mine, sizeof(int64_t), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    use_each_mode(peer);

    CHECK(class_of(MPI_Put(out, 1, MPI_INT64_T, peer, 0, 1, MPI_INT64_T, window)) == MPI_ERR_RMA_SYNC);
    MPI_Win_lock_all(0, window);
    CHECK(MPI_Put(out, 1, MPI_INT64_T, peer, 2 * MANY + 1, 1, MPI_INT64_T, window) != MPI_SUCCESS);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
