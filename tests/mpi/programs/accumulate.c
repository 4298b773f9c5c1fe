// ranks: 2
/* One-sided reductions agree with MPI_Reduce_local for each type, count and alignment. */
#include <complex.h>
#include <unistd.h>

#include "check.h"

enum { ROOM = 8 * 1025 };
static _Alignas(16) unsigned char exposed[ROOM];
static MPI_Win window;

/* Open MPI's vectorised reductions need no alignment, but its plain ones might. */
typedef union { long double align; unsigned char bytes[ROOM]; } values;

static void check_op(MPI_Datatype type, MPI_Op op, const void *initial, const void *operand, int count, int offset) {
    int size;
    values expected, before, after;
    MPI_Type_size(type, &size);
    int len = size * count;
    memcpy(&expected, op == MPI_REPLACE ? operand : initial, len);
    if (op != MPI_REPLACE && op != MPI_NO_OP) MPI_Reduce_local(operand, &expected, count, type, op);
    for (int target = 0; rank == 0 && target < 2; target++) {
        if (target == rank && offset % size) continue;
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        MPI_Put(initial, len, MPI_BYTE, target, offset, len, MPI_BYTE, window);
        MPI_Win_flush(target, window);
        MPI_Get_accumulate(operand, count, type, &before, count, type, target, offset, count, type, op, window);
        MPI_Win_flush(target, window);
        MPI_Get(&after, len, MPI_BYTE, target, offset, len, MPI_BYTE, window);
        MPI_Win_unlock(target, window);
        CHECK(!memcmp(&before, initial, len) && !memcmp(&after, &expected, len));
    }
}

static void check_type(MPI_Datatype type, const MPI_Op *ops, int op_count, const void *low, const void *high) {
    for (int op = 0; op < op_count; op++)
        for (int count = 1; count <= 3; count += 2)
            for (int offset = 0; offset < 2; offset++) {
                check_op(type, ops[op], low, high, count, offset);
                check_op(type, ops[op], high, low, count, offset);
            }
}

#define CHECK_TYPE(c_type, type, op_count, low, high) \
    check_type(type, ops, op_count, (c_type[]){low, 0, high}, (c_type[]){high, high, low})

static void strided_results(void) {
    int64_t initial[4] = {1, 2, 3, 4}, operand[2] = {10, 20}, fetched[4] = {0}, after[4];
    MPI_Datatype alternate;
    MPI_Type_vector(2, 1, 2, MPI_INT64_T, &alternate);
    MPI_Type_commit(&alternate);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Put(initial, 4, MPI_INT64_T, 1, 0, 4, MPI_INT64_T, window);
    MPI_Win_flush(1, window);
    MPI_Get_accumulate(operand, 2, MPI_INT64_T, fetched, 1, alternate, 1, 0, 1, alternate, MPI_SUM, window);
    MPI_Win_flush(1, window);
    MPI_Get(after, 4, MPI_INT64_T, 1, 0, 4, MPI_INT64_T, window);
    MPI_Win_unlock(1, window);
    CHECK(!memcmp(fetched, (int64_t[]){1, 0, 3, 0}, 32) && !memcmp(after, (int64_t[]){11, 2, 23, 4}, 32));
    MPI_Type_free(&alternate);
}

/* Longer than one atomic operation, with gaps in the operands, and one element past the end. */
static void long_arrays_and_bad_ranges(void) {
    enum { LEN = ROOM / 8 };
    static int64_t operands[2 * LEN], before[LEN], after[LEN];
    MPI_Datatype alternate;
    MPI_Request request;
    MPI_Type_vector(LEN, 1, 2, MPI_INT64_T, &alternate);
    MPI_Type_commit(&alternate);
    for (int i = 0; i < LEN; i++) operands[2 * i] = i % (LEN - 1);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Fetch_and_op(operands, after, MPI_INT64_T, 1, 0, MPI_SUM, window)) == MPI_ERR_RMA_SYNC);
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    CHECK(class_of(MPI_Accumulate(operands, 1, alternate, 1, 8, LEN, MPI_INT64_T, MPI_SUM, window)) == MPI_ERR_RMA_RANGE);
    MPI_Win_set_errhandler(window, MPI_ERRORS_ARE_FATAL);
    MPI_Get_accumulate(operands, 1, alternate, before, LEN, MPI_INT64_T, 1, 0, LEN, MPI_INT64_T, MPI_SUM, window);
    MPI_Rget_accumulate(NULL, 0, MPI_INT64_T, after, LEN, MPI_INT64_T, 1, 0, LEN, MPI_INT64_T, MPI_NO_OP, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(1, window);
    for (int i = 0; i < LEN; i++) CHECK(after[i] == before[i] + operands[2 * i]);
    MPI_Type_free(&alternate);
}

/* Rank 1 makes no MPI call until the put has landed. */
static void the_target_need_not_help(void) {
    volatile unsigned char *flag = &exposed[ROOM - 1];
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Put("\1", 1, MPI_BYTE, 1, ROOM - 1, 1, MPI_BYTE, window);
        MPI_Win_unlock(1, window);
    }
    while (rank == 1 && !*flag) usleep(100);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    const MPI_Op ops[] = {MPI_REPLACE, MPI_NO_OP, MPI_SUM,  MPI_PROD, MPI_MIN, MPI_MAX,
                          MPI_LAND,    MPI_LOR,   MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
    enum { COMPLEX_OPS = 4, FLOAT_OPS = 6, ALL_OPS = 12 };
    MPI_Win_create(exposed, ROOM, 1, MPI_INFO_NULL, WORLD, &window);
    CHECK_TYPE(int16_t, MPI_INT16_T, ALL_OPS, -3, 6);
    CHECK_TYPE(int32_t, MPI_INT32_T, ALL_OPS, -3, 6);
    CHECK_TYPE(uint32_t, MPI_UINT32_T, ALL_OPS, 6, -3);
    CHECK_TYPE(int64_t, MPI_INT64_T, ALL_OPS, -3, 6);
    CHECK_TYPE(uint64_t, MPI_UINT64_T, ALL_OPS, 6, -3);
    CHECK_TYPE(float, MPI_FLOAT, FLOAT_OPS, -1.5, 2.25);
    CHECK_TYPE(double, MPI_DOUBLE, FLOAT_OPS, -1.5, 2.25);
    CHECK_TYPE(float complex, MPI_C_FLOAT_COMPLEX, COMPLEX_OPS, 1 + 2 * I, 3 - 5 * I);
    if (rank == 0) strided_results();
    if (rank == 0) long_arrays_and_bad_ranges();
    MPI_Barrier(WORLD);
    the_target_need_not_help();
    MPI_Win_free(&window);
    return MPI_Finalize();
}
