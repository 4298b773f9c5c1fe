// ranks: 2
/* Random nested datatypes arrive as MPI_Pack lays them out, and land where MPI_Unpack puts them. */
#include "check.h"

enum { CASES = 500, PARTS = 4, MAX_SPAN = 4 << 20 };

/* Both ranks draw the same numbers. */
static int draw(int bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}

static MPI_Aint span(MPI_Datatype type, int count, MPI_Aint *first) {
    MPI_Aint lower, extent, true_extent;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, first, &true_extent);
    return true_extent + (count - 1) * extent;
}

/* No two elements overlap, so that the type can be received into. */
static MPI_Datatype random_type(int depth) {
    MPI_Datatype type, parts[PARTS];
    MPI_Datatype basic[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_SHORT_INT};
    if (depth == 0) {
        MPI_Type_dup(basic[draw(COUNT(basic))], &type);
        return type;
    }
    int lengths[PARTS], count = 1 + draw(depth == 1 ? 30 : 3), block = 1 + draw(3), used = 1;
    MPI_Aint places[PARTS], first, end = draw(20) - 10;
    parts[0] = random_type(depth - 1);
    switch (draw(5)) {
    case 0: MPI_Type_contiguous(count, parts[0], &type); break;
    case 1: MPI_Type_vector(count, block, block + draw(4), parts[0], &type); break;
    case 2: MPI_Type_vector(count, block, -block - 1 - draw(3), parts[0], &type); break;
    case 3: end = span(parts[0], 1, &first), MPI_Type_create_resized(parts[0], first, end + draw(17), &type); break;
    default:
        used = 1 + draw(PARTS);
        for (int i = 0; i < used; i++) {
            if (i > 0) parts[i] = random_type(draw(depth));
            lengths[i] = 1 + draw(2);
            MPI_Aint len = span(parts[i], lengths[i], &first);
            places[i] = end - first;
            end += len + draw(2) * draw(9);
        }
        /* Bounds that the parts bring along need not cover the whole. */
        MPI_Datatype record;
        MPI_Type_create_struct(used, lengths, places, parts, &record);
        end = span(record, 1, &first);
        MPI_Type_create_resized(record, first, end, &type);
        MPI_Type_free(&record);
    }
    for (int i = 0; i < used; i++) MPI_Type_free(&parts[i]);
    return type;
}

static void check_type(MPI_Datatype type, int count, int seed) {
    MPI_Aint first, len = span(type, count, &first);
    int size, position = 0;
    MPI_Type_size(type, &size);
    size *= count;
    unsigned char *spread = malloc(len), *expected = malloc(len), *packed = malloc(size), *got = malloc(size);
    MPI_Request requests[2];
    MPI_Status statuses[2];

    fill(spread, len, seed);
    MPI_Pack(spread - first, count, type, packed, size, &position, WORLD);
    MPI_Sendrecv(spread - first, count, type, !rank, 0, got, size, MPI_PACKED, !rank, 0, WORLD, statuses);
    CHECK(describes(statuses, !rank, 0, size) && !memcmp(got, packed, size));

    /* The operations hold the datatype, so this copy can go at once. */
    MPI_Datatype copy;
    MPI_Type_dup(type, &copy);
    memset(spread, 255, len);
    memset(expected, 255, len);
    position = 0;
    MPI_Unpack(packed, size, &position, expected - first, count, type, WORLD);
    MPI_Irecv(spread - first, count, copy, rank ^ seed % 2, 1, WORLD, &requests[0]);
    MPI_Isend(expected - first, count, copy, rank ^ seed % 2, 1, WORLD, &requests[1]);
    MPI_Type_free(&copy);
    MPI_Waitall(2, requests, statuses);
    CHECK(!memcmp(spread, expected, len));
    free(spread), free(expected), free(packed), free(got);
}

static void absolute_addresses_and_short_messages(void) {
    int values[4] = {0}, sent[2] = {7, 8}, lengths[3] = {1, 1, 1}, elements;
    MPI_Aint places[3];
    MPI_Datatype type;
    MPI_Status status;
    for (int i = 0; i < 3; i++) MPI_Get_address(&values[(3 + 2 * i + i / 2) % 4], &places[i]);
    MPI_Type_create_hindexed(3, lengths, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(sent, 2, MPI_INT, !rank, 2, MPI_BOTTOM, 1, type, !rank, 2, WORLD, &status);
    MPI_Get_elements(&status, type, &elements);
    CHECK(elements == 2 && values[3] == 7 && values[1] == 8 && values[0] == 0 && values[2] == 0);
    MPI_Type_free(&type);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int done = 0; done < CASES;) {
        MPI_Aint first;
        MPI_Datatype type = random_type(draw(8));
        MPI_Type_commit(&type);
        int count = draw(3) ? 1 + draw(3) : 1 + draw(3000);
        if (span(type, count, &first) <= MAX_SPAN) check_type(type, count, done++);
        MPI_Type_free(&type);
    }
    absolute_addresses_and_short_messages();
    return MPI_Finalize();
}
