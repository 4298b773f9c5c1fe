//! Has the C compiler check the bindings against rdma-core's headers.

use std::{
    io::Write,
    mem::offset_of,
    process::{Command, Stdio},
};

use super::*;

macro_rules! offsets {
    ($rust:ty, $c:literal: $($field:ident $(= $name:literal)?),*) => {
        vec![$(format!(
            "offsetof(struct {}, {}) == {}",
            $c,
            [$($name,)? stringify!($field)][0],
            offset_of!($rust, $field)
        )),*]
    };
}

macro_rules! values {
    ($prefix:literal: $($name:ident),*) => {
        vec![$(format!("{}{} == {}", $prefix, stringify!($name), $name)),*]
    };
}

fn size<T>(c: &str, relation: &str) -> Vec<String> {
    vec![format!("sizeof(struct {c}) {relation} {}", size_of::<T>())]
}

#[test]
fn the_bindings_agree_with_the_headers() {
    let claims = [
        offsets!(Device, "ibv_device": transport_type, name),
        offsets!(Context, "ibv_context": poll_cq = "ops.poll_cq", post_recv = "ops.post_recv",
            req_notify_cq = "ops.req_notify_cq", post_srq_recv = "ops.post_srq_recv",
            post_send = "ops.post_send"),
        offsets!(DeviceAttr, "ibv_device_attr": max_qp, max_qp_wr, max_cqe, max_qp_rd_atom,
            max_qp_init_rd_atom, max_srq, max_srq_wr, phys_port_cnt),
        offsets!(PortAttr, "ibv_port_attr": state, active_mtu, gid_tbl_len, lid, link_layer, flags),
        offsets!(GidEntry, "ibv_gid_entry": gid_index, gid_type, ndev_ifindex),
        offsets!(Mr, "ibv_mr": lkey, rkey),
        offsets!(CompChannel, "ibv_comp_channel": fd),
        offsets!(Wc, "ibv_wc": status, byte_len, qp_num, src_qp, wc_flags, slid),
        offsets!(AhAttr, "ibv_ah_attr": dlid, is_global, port_num),
        offsets!(GlobalRoute, "ibv_global_route": sgid_index, hop_limit),
        offsets!(SrqInitAttr, "ibv_srq_init_attr": max_wr = "attr.max_wr"),
        offsets!(QpInitAttr, "ibv_qp_init_attr": srq, cap, qp_type, sq_sig_all),
        offsets!(QpAttr, "ibv_qp_attr": qkey, dest_qp_num, ah_attr, pkey_index, max_rd_atomic,
            min_rnr_timer, port_num, timeout, rnr_retry),
        offsets!(Qp, "ibv_qp": qp_num),
        offsets!(SendWr, "ibv_send_wr": opcode, send_flags, remote_addr = "wr.rdma.remote_addr",
            rkey = "wr.rdma.rkey", remote_addr = "wr.ud.ah", rkey = "wr.ud.remote_qpn",
            remote_qkey = "wr.ud.remote_qkey"),
        offsets!(ConnParam, "rdma_conn_param": private_data_len, rnr_retry_count, qp_num),
        offsets!(CmEvent, "rdma_cm_event": event, status, param),
        size::<DeviceAttr>("ibv_device_attr", "=="),
        size::<PortAttr>("ibv_port_attr", "<="),
        size::<GidEntry>("ibv_gid_entry", "=="),
        size::<Wc>("ibv_wc", "=="),
        size::<QpAttr>("ibv_qp_attr", "=="),
        size::<SendWr>("ibv_send_wr", "=="),
        size::<RecvWr>("ibv_recv_wr", "=="),
        values!("IBV_": TRANSPORT_IB, TRANSPORT_IWARP, PORT_ACTIVE, PORT_DOWN, LINK_LAYER_ETHERNET,
            QPF_GRH_REQUIRED, GID_TYPE_ROCE_V2, FORK_DISABLED, ACCESS_LOCAL_WRITE,
            ACCESS_REMOTE_WRITE, ACCESS_REMOTE_READ, QPT_RC, QPT_UD, QPS_INIT, QPS_RTR, QPS_RTS,
            QPS_ERR, QP_STATE, QP_ACCESS_FLAGS, QP_PKEY_INDEX, QP_PORT, QP_QKEY, QP_AV,
            QP_PATH_MTU, QP_TIMEOUT, QP_RETRY_CNT, QP_RNR_RETRY, QP_RQ_PSN, QP_MAX_QP_RD_ATOMIC,
            QP_MIN_RNR_TIMER, QP_SQ_PSN, QP_MAX_DEST_RD_ATOMIC, QP_DEST_QPN, WR_RDMA_WRITE,
            WR_SEND, WR_RDMA_READ, SEND_SIGNALED, SEND_INLINE, WC_SUCCESS, WC_WR_FLUSH_ERR,
            WC_RETRY_EXC_ERR),
        values!("RDMA_": PS_TCP, CM_EVENT_ADDR_RESOLVED, CM_EVENT_ROUTE_RESOLVED,
            CM_EVENT_CONNECT_REQUEST, CM_EVENT_ESTABLISHED, CM_EVENT_ADDR_CHANGE,
            CM_EVENT_CONNECT_RESPONSE, CM_EVENT_TIMEWAIT_EXIT),
    ];
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-include", "rdma/rdma_cma.h", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("this test needs cc and librdmacm-dev");
    let mut source = compiler.stdin.take().unwrap();
    for claim in claims.concat() {
        writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    }
    drop(source);
    assert!(
        compiler.wait().unwrap().success(),
        "see the compiler's errors (is librdmacm-dev installed?)"
    );
}
