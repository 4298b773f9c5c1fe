/* Symbols that only one series has are weak, so that the other can load the library and be told
 * that it does not fit. */
#include "version.h"

#include <dlfcn.h>

#define ADDRESS_KEY "tagwire.address"
#define HOST_MEMORY_ONLY "so MPI calls may be given device memory, which tagwire cannot use. " \
                         "If the program passes only host memory, add "

mca_mtl_base_module_t *(*tagwire_mtl_start)(bool mpi_threads);

#if TAGWIRE_SERIES == 500

#include "ompi/runtime/params.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"

#pragma weak PMIx_Get
#pragma weak PMIx_Put
#pragma weak ompi_ftmpi_enabled
#pragma weak opal_accelerator_base_selected_component
#pragma weak opal_pmix_convert_jobid

mca_mtl_base_module_t *tagwire_mtl_init(bool progress_threads, bool mpi_threads, bool *takes_device_memory) {
    *takes_device_memory = false;
    return tagwire_mtl_start(mpi_threads);
}

int tagwire_publish(const uint8_t *bytes, size_t len) {
    int status;
    OPAL_MODEX_SEND_STRING(status, PMIX_GLOBAL, ADDRESS_KEY, bytes, len);
    return status;
}

/* Open MPI's macro for this expands to other functions in each release of PMIx, and the headers'
 * release need not be the library's. */
int tagwire_fetch(opal_process_name_t name, uint8_t **bytes, size_t *len) {
    pmix_proc_t process = {.rank = name.vpid};
    pmix_value_t *value = NULL;
    opal_pmix_convert_jobid(process.nspace, name.jobid);
    if (PMIx_Get(&process, ADDRESS_KEY, NULL, 0, &value) != PMIX_SUCCESS || !value) return OPAL_ERR_NOT_FOUND;
    if (value->type == PMIX_BYTE_OBJECT) {
        *bytes = (uint8_t *)value->data.bo.bytes;
        *len = value->data.bo.size;
    }
    free(value);
    return OPAL_SUCCESS;
}

static void call(mca_btl_active_message_callback_t handler, mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                 mca_btl_base_segment_t *segment) {
    mca_btl_base_receive_descriptor_t message = {
        .des_segments = segment, .des_segment_count = 1, .tag = tag, .cbdata = handler.cbdata};
    handler.cbfunc(btl, &message);
}

const char *tagwire_obstacle(void) {
    /* Any other is selected only if it is turned on and its driver loads. */
    if (strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, "null"))
        return "Open MPI's GPU support is active, " HOST_MEMORY_ONLY "--mca accelerator null";
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) return "Open MPI's fault tolerance works only with its own transports; remove --with-ft";
#endif
    return NULL;
}

#else

#include "opal/mca/pmix/pmix.h"
#include "opal/runtime/opal_params.h"

#pragma weak opal_pmix
#pragma weak opal_value_t_class

mca_mtl_base_module_t *tagwire_mtl_init(bool progress_threads, bool mpi_threads) {
    return tagwire_mtl_start(mpi_threads);
}

int tagwire_publish(const uint8_t *bytes, size_t len) {
    int status;
    OPAL_MODEX_SEND_STRING(status, OPAL_PMIX_GLOBAL, ADDRESS_KEY, bytes, len);
    return status;
}

int tagwire_fetch(opal_process_name_t name, uint8_t **bytes, size_t *len) {
    int status;
    OPAL_MODEX_RECV_STRING(status, ADDRESS_KEY, &name, bytes, len);
    return status;
}

static void call(mca_btl_active_message_callback_t handler, mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                 mca_btl_base_segment_t *segment) {
    mca_btl_base_descriptor_t message = {.des_segments = segment, .des_segment_count = 1};
    handler.cbfunc(btl, tag, &message, handler.cbdata);
}

const char *tagwire_obstacle(void) {
    /* Open MPI makes the same test, but only in components that may not have been opened. */
    if (opal_cuda_support && dlopen("libcuda.so.1", RTLD_LAZY))
        return "Open MPI's GPU support is active, " HOST_MEMORY_ONLY "--mca opal_cuda_support 0";
    return NULL;
}

#endif

bool tagwire_deliver(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag, void *bytes, size_t len) {
    mca_btl_active_message_callback_t handler = mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = bytes, .seg_len = len};
    if (handler.cbfunc) call(handler, btl, tag, &segment);
    return handler.cbfunc;
}

struct tagwire_version tagwire_running_version(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    struct tagwire_version version = {0};
    int len;
    PMPI_Get_library_version(text, &len);
    sscanf(text, "Open MPI v%d.%d.%d", &version.major, &version.minor, &version.patch);
    return version;
}

bool tagwire_misreads_window_directories(void) { return TAGWIRE_SERIES == 401 && tagwire_running_version().patch < 5; }
