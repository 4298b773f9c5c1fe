/* What the plug-ins' test programs share. A failed check ends the process. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition)                                                                       \
    do {                                                                                       \
        if (!(condition)) {                                                                    \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                    \
            _exit(1);                                                                          \
        }                                                                                      \
    } while (0)
#define OK(call) CHECK((call) == 0)

static inline unsigned char pattern(size_t at, int seed) {
    return at * 31 + (at >> 8) * 7 + (at >> 16) + seed;
}

static inline void fill(unsigned char *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++) bytes[at] = pattern(at, seed);
}

static inline int holds(const unsigned char *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++)
        if (bytes[at] != pattern(at, seed)) return 0;
    return 1;
}
