//! The components that a reduction can be handed on to.

use tagwire_ompi_host::sys::*;

type Table = *mut mca_coll_base_module_t;

/// What would have served these calls, had this component not.
pub struct Below {
    pub allreduce: (mca_coll_base_module_allreduce_fn_t, Table),
    pub reduce: (mca_coll_base_module_reduce_fn_t, Table),
    pub reduce_scatter: (mca_coll_base_module_reduce_scatter_fn_t, Table),
    pub reduce_scatter_block: (mca_coll_base_module_reduce_scatter_block_fn_t, Table),
}

impl Below {
    pub fn of(coll: &mca_coll_base_comm_coll_t) -> Self {
        Self {
            allreduce: (coll.coll_allreduce, coll.coll_allreduce_module),
            reduce: (coll.coll_reduce, coll.coll_reduce_module),
            reduce_scatter: (coll.coll_reduce_scatter, coll.coll_reduce_scatter_module),
            reduce_scatter_block: (
                coll.coll_reduce_scatter_block,
                coll.coll_reduce_scatter_block_module,
            ),
        }
    }
}
