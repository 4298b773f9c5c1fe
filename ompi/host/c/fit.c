/* Whether the Open MPI that loaded this library lays its structs out as the headers did. The
 * version alone does not tell: layouts change with the configuration, and between patch releases. */
#include "shim.h"

#include <dlfcn.h>
#include <link.h>

static size_t size_of_variable(const void *address) {
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(address, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
}

#define CLASS(type) {#type, sizeof(type), type##_class.cls_sizeof}
#define VARIABLE(name) {#name, sizeof(name), size_of_variable(&name)}

bool tagwire_misfit(char *reason, size_t room) {
    struct tagwire_version host = tagwire_running_version();
    int len = snprintf(reason, room, "built for Open MPI %d.%d.%d, and this is %d.%d.%d", OMPI_MAJOR_VERSION,
                       OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION, host.major, host.minor, host.patch);
    if (host.major != OMPI_MAJOR_VERSION || host.minor != OMPI_MINOR_VERSION) return true;

    /* Convertors, processes and BTL modules vary only past the fields that the components use. */
    const struct {
        const char *name;
        size_t ours, theirs;
    } sizes[] = {
        CLASS(opal_object_t),       CLASS(opal_proc_t),
        CLASS(ompi_communicator_t), CLASS(ompi_group_t),
        CLASS(ompi_datatype_t),     CLASS(ompi_request_t),
        CLASS(ompi_message_t),      CLASS(ompi_win_t),
        CLASS(mca_coll_base_module_t),
        VARIABLE(mca_pml),          VARIABLE(opal_process_info),
        VARIABLE(opal_datatype_basicDatatypes),
    };
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        if (sizes[at].ours == sizes[at].theirs) continue;
        snprintf(reason + len, room - len, " with another layout (%s has %zu bytes, not %zu)", sizes[at].name,
                 sizes[at].theirs, sizes[at].ours);
        return true;
    }
    return false;
}
