/* Version 8 of NCCL's interface to network plug-ins, under NCCL's names. */
#include <stddef.h>
#include <stdint.h>

enum { ncclSuccess, ncclInvalidUsage = 5, ncclRemoteError };
enum { NCCL_PTR_HOST = 1, NCCL_PTR_CUDA };
enum { NCCL_NET_MAX_REQUESTS = 32, NCCL_NET_HANDLE_MAXSIZE = 128 };
typedef int ncclDebugLogLevel;

typedef struct {
    char *name, *pciPath;
    uint64_t guid;
    int ptrSupport, regIsGlobal, speed, port;
    float latency;
    int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
} ncclNetProperties_v8_t;

typedef struct {
    const char *name;
    int (*init)(void (*)(ncclDebugLogLevel, unsigned long, const char *, int, const char *, ...));
    int (*devices)(int *);
    int (*getProperties)(int, ncclNetProperties_v8_t *);
    int (*listen)(int, void *, void **);
    int (*connect)(int, void *, void **, void *);
    int (*accept)(void *, void **, void *);
    int (*regMr)(void *, void *, size_t, int, void **);
    void *regMrDmaBuf;
    int (*deregMr)(void *, void *);
    int (*isend)(void *, void *, int, int, void *, void **);
    int (*irecv)(void *, int, void **, int *, int *, void **, void **);
    int (*iflush)(void *, int, void **, int *, void **, void **);
    int (*test)(void *, int *, int *);
    int (*closeSend)(void *), (*closeRecv)(void *), (*closeListen)(void *);
    void *getDeviceMr, *irecvConsumed;
} ncclNet_v8_t;
