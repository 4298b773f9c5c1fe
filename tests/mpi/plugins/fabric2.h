/* libfabric's headers, with what 2.x adds filled in where they are older. */
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#if FI_MAJOR_VERSION >= 2
#define MAX_GROUP_ID(attr) ((attr)->max_group_id)
#else
struct domain_attr2 {
    struct fi_domain_attr first;
    size_t max_ep_auth_key;
    uint32_t max_group_id;
};
#define MAX_GROUP_ID(attr) (((struct domain_attr2 *)(attr))->max_group_id)
#define fi_group_addr(addr, group) ((uint64_t)(group) << 32 | (addr))
#define fi_tag_mpi(tag, payload) ((uint64_t)(payload) << 32 | (uint32_t)(tag))
#define FI_MPI_IGNORE_TAG 0xFFFFFFFFull
#define FI_MPI_IGNORE_PAYLOAD (0xFFull << 32)
#define FI_TAG_MPI 1
#define FI_TAG_CCL 2
#define FI_FLOAT16 16
#define FI_BFLOAT16 17
#define FI_FLOAT8_E4M3 18
#define FI_FLOAT8_E5M2 19
#define FI_DIFF 19
#define FI_OPT_MAX_MSG_SIZE 12
#define FI_OPT_MAX_TAGGED_SIZE 13
#define FI_OPT_INJECT_TAGGED_SIZE 17
#define FI_OPT_INJECT_ATOMIC_SIZE 19
#endif
