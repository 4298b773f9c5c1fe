// ranks: 4
/* Puts, gets and concurrent atomics reach every rank, self included, on each kind of window. */
#include "check.h"

enum { BLOCK = 70001, ROUNDS = 50, MAX_RANKS = 8 };
enum flavour { CREATED, ALLOCATED, DYNAMIC };

struct exposed {
    int64_t sum, swapped, locked;
    double vector[100];
    unsigned char blocks[MAX_RANKS][BLOCK];
};

static MPI_Win window;
static MPI_Aint bases[MAX_RANKS];
#define AT(target, field) (bases[target] + offsetof(struct exposed, field))

static void copy_blocks(struct exposed *mine, int me, int size) {
    static unsigned char block[BLOCK];
    fill(block, BLOCK, me);
    MPI_Win_fence(0, window);
    for (int target = 0; target < size; target++)
        MPI_Put(block, BLOCK, MPI_BYTE, target, AT(target, blocks) + me * BLOCK, BLOCK, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int source = 0; source < size; source++) CHECK(holds(mine->blocks[source], BLOCK, source));
    for (int target = 0; target < size; target++) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        MPI_Get(block, BLOCK, MPI_BYTE, target, AT(target, blocks) + target * BLOCK, BLOCK, MPI_BYTE, window);
        MPI_Win_unlock(target, window);
        CHECK(holds(block, BLOCK, target));
    }
}

static void add_by_swapping(int target) {
    for (int64_t guess = 0, next, found;; guess = found) {
        next = guess + 1;
        MPI_Compare_and_swap(&next, &guess, &found, MPI_INT64_T, target, AT(target, swapped), window);
        MPI_Win_flush(target, window);
        if (found == guess) return;
    }
}

static void add_under_lock(int target) {
    int64_t value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
    MPI_Get(&value, 1, MPI_INT64_T, target, AT(target, locked), 1, MPI_INT64_T, window);
    MPI_Win_flush(target, window);
    value++;
    MPI_Put(&value, 1, MPI_INT64_T, target, AT(target, locked), 1, MPI_INT64_T, window);
    MPI_Win_unlock(target, window);
}

static void add_concurrently(int size) {
    int64_t one = 1, before;
    double ones[100];
    for (int i = 0; i < 100; i++) ones[i] = 1;
    for (int step = 0; step < ROUNDS * size; step++) {
        int target = step % size;
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, target, AT(target, sum), MPI_SUM, window);
        MPI_Accumulate(ones, 100, MPI_DOUBLE, target, AT(target, vector), 100, MPI_DOUBLE, MPI_SUM, window);
        add_by_swapping(target);
        MPI_Win_unlock(target, window);
        add_under_lock(target);
    }
}

static void check_window(MPI_Comm comm, enum flavour flavour) {
    int me, size;
    MPI_Aint base = 0;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    struct exposed *own = malloc(sizeof *own), *mine = own;
    if (flavour == CREATED) MPI_Win_create(mine, sizeof *mine, 1, MPI_INFO_NULL, comm, &window);
    if (flavour == ALLOCATED) MPI_Win_allocate(sizeof *mine, 1, MPI_INFO_NULL, comm, &mine, &window);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &window);
        MPI_Win_attach(window, mine, sizeof *mine);
        MPI_Get_address(mine, &base);
    }
    memset(mine, 0, sizeof *mine);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, comm);

    copy_blocks(mine, me, size);
    add_concurrently(size);
    MPI_Barrier(comm);
    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, window);
    CHECK(mine->sum == ROUNDS * size && mine->swapped == ROUNDS * size && mine->locked == ROUNDS * size);
    for (int i = 0; i < 100; i++) CHECK(mine->vector[i] == ROUNDS * size);
    MPI_Win_unlock(me, window);
    if (flavour == DYNAMIC) MPI_Win_detach(window, mine);
    MPI_Win_free(&window);
    free(own);
}

int main(void) {
    MPI_Comm host, across;
    int place;
    start(MPI_THREAD_SINGLE);
    CHECK(ranks <= MAX_RANKS);
    /* One rank of each host. */
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_split(WORLD, place, rank, &across);
    for (enum flavour flavour = CREATED; flavour <= DYNAMIC; flavour++) {
        check_window(WORLD, flavour);
        check_window(across, flavour);
    }
    return MPI_Finalize();
}
