//! tagwire as a network plug-in for NCCL: the calls of its interface, in terms of lanes.
//!
//! NCCL calls from several threads, so a lock covers each lane. Its objects are indices.

mod abi;
mod connection;
mod handle;
mod lane;
mod lanes;
mod network;
mod traffic;

use std::{
    ffi::{CString, c_int},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tagwire::{Buffer, Error, ErrorKind, Result};

use self::{
    abi::{Logger, Object, Plugin, Properties, Status},
    handle::Handle,
    lanes::Item,
    network::Network,
};

/// What NCCL looks up, in any shared library that links this crate.
#[unsafe(export_name = "ncclNetPlugin_v8")]
static PLUGIN: Plugin = Plugin {
    name: c"tagwire".as_ptr(),
    init,
    devices,
    properties,
    listen,
    connect,
    accept,
    register,
    register_dma_buf: None,
    deregister,
    send,
    recv,
    flush,
    test,
    close_send: close,
    close_recv: close,
    close_listen,
    device_registration: None,
    recv_consumed: None,
};

/// How long a closing connection's transfers get to end, before their peer is given up.
const GRACE: Duration = Duration::from_secs(2);
/// What NCCL itself assumes of a link whose speed it cannot read.
const MEGABITS: c_int = 10_000;

static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

/// Turns an error or a panic into a warning in NCCL's log, and a status.
fn guard(call: impl FnOnce() -> Result<()>) -> Status {
    let error = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return Status::Success,
        Ok(Err(error)) => error,
        Err(_) => return Status::InternalError,
    };
    if let (Some(log), Ok(text)) = (*LOGGER.lock(), CString::new(error.to_string())) {
        let (file, format) = (c"tagwire".as_ptr(), c"NET/tagwire: %s".as_ptr());
        // SAFETY: the format takes one string.
        unsafe { log(abi::LOG_WARNING, abi::ALL_SUBSYSTEMS, file, 0, format, text.as_ptr()) };
    }
    match error.kind() {
        ErrorKind::PeerLost | ErrorKind::Access => Status::RemoteError,
        ErrorKind::Invalid | ErrorKind::Truncated | ErrorKind::Unsupported => Status::InvalidUsage,
        _ => Status::SystemError,
    }
}

fn with_network<T>(lane: usize, call: impl FnOnce(&mut Network) -> Result<T>) -> Result<T> {
    lanes::with(lane, |lane| call(&mut lane.traffic().network))
}

fn item(object: Object) -> Item {
    Item::from_word(object.addr())
}

/// Stores an object for NCCL: null unless `make` has one ready.
unsafe fn deliver(to: *mut Object, make: impl FnOnce() -> Result<Option<Item>>) -> Status {
    let mut made = None;
    let status = guard(|| make().map(|item| made = item));
    // SAFETY: NCCL passes a place for the result.
    unsafe { to.write(ptr::without_provenance_mut(made.map_or(0, Item::to_word))) };
    status
}

extern "C" fn init(logger: Option<Logger>) -> Status {
    *LOGGER.lock() = logger;
    guard(lanes::prepare)
}

/// There is one device, and tagwire picks the way to each peer behind it.
unsafe extern "C" fn devices(count: *mut c_int) -> Status {
    // SAFETY: NCCL passes a place for the result.
    unsafe { count.write(1) };
    Status::Success
}

unsafe extern "C" fn properties(_device: c_int, to: *mut Properties) -> Status {
    let properties = Properties {
        name: PLUGIN.name,
        pci_path: ptr::null(),
        guid: 0,
        memory_kinds: abi::HOST_MEMORY,
        registration_is_global: 0,
        megabits: MEGABITS,
        port: 0,
        latency: 0.0,
        max_connections: 1 << 20,
        max_grouped_receives: 1,
        offload_kind: 0,
        offload_version: 0,
    };
    // SAFETY: NCCL passes a place for the result.
    unsafe { to.write(properties) };
    Status::Success
}

unsafe extern "C" fn listen(_device: c_int, handle: *mut Handle, to: *mut Object) -> Status {
    // SAFETY: NCCL passes places for both results.
    unsafe {
        deliver(to, || {
            let listener = lanes::new_listener();
            handle.write(with_network(listener.lane, |net| net.listen(listener.index as u32))?);
            Ok(Some(listener))
        })
    }
}

unsafe extern "C" fn connect(_: c_int, handle: &Handle, to: *mut Object, _: *mut Object) -> Status {
    let connect = || {
        let lane = lanes::sender_for(handle::listener(handle));
        let connection = with_network(lane, |network| network.connect(handle))
            .inspect_err(|_| lanes::close_if_unused(lane))?;
        Ok(connection.map(|index| Item { lane, index }))
    };
    // SAFETY: NCCL passes a place for the result.
    unsafe { deliver(to, connect) }
}

unsafe extern "C" fn accept(listener: Object, to: *mut Object, _offload: *mut Object) -> Status {
    let Item { lane, index } = item(listener);
    let accept = || with_network(lane, |network| network.accept(index as u32));
    // SAFETY: NCCL passes a place for the result.
    unsafe { deliver(to, || Ok(accept()?.map(|index| Item { lane, index }))) }
}

unsafe extern "C" fn register(
    _: Object,
    _: *mut u8,
    _: usize,
    kind: c_int,
    to: *mut Object,
) -> Status {
    let check = || match kind {
        abi::HOST_MEMORY => Ok(None),
        _ => Err(Error::new(ErrorKind::Unsupported, "only host memory can be registered")),
    };
    // SAFETY: NCCL passes a place for the result.
    unsafe { deliver(to, check) }
}

extern "C" fn deregister(_connection: Object, _registration: Object) -> Status {
    Status::Success
}

unsafe fn post(connection: Object, start: *mut u8, len: c_int) -> Result<Option<Item>> {
    let len =
        usize::try_from(len).map_err(|_| Error::new(ErrorKind::Invalid, "a negative size"))?;
    let (Item { lane, index }, buffer) = (item(connection), Buffer::new(start, len));
    // SAFETY: NCCL keeps the buffer until the request is done or the connection closed.
    let index = lanes::with(lane, |lane| Ok(unsafe { lane.post(index, buffer) }))?;
    Ok(Some(Item { lane, index }))
}

/// NCCL's tags only tell grouped receives apart, and there are none.
unsafe extern "C" fn send(
    connection: Object,
    start: *mut u8,
    len: c_int,
    _tag: c_int,
    _registration: Object,
    to: *mut Object,
) -> Status {
    // SAFETY: NCCL passes a buffer and a place for the result.
    unsafe { deliver(to, || post(connection, start, len)) }
}

unsafe extern "C" fn recv(
    connection: Object,
    count: c_int,
    starts: *const *mut u8,
    lens: *const c_int,
    _tags: *const c_int,
    _registrations: *const Object,
    to: *mut Object,
) -> Status {
    // SAFETY: NCCL passes `count` buffers and a place for the result.
    unsafe {
        deliver(to, || match count {
            1 => post(connection, *starts, *lens),
            _ => Err(Error::new(ErrorKind::Invalid, "receives cannot be grouped")),
        })
    }
}

/// Host memory needs no flush.
unsafe extern "C" fn flush(
    _connection: Object,
    _count: c_int,
    _starts: *const *mut u8,
    _lens: *const c_int,
    _registrations: *const Object,
    to: *mut Object,
) -> Status {
    // SAFETY: NCCL passes a place for the result.
    unsafe { deliver(to, || Ok(None)) }
}

unsafe extern "C" fn test(request: Object, done: *mut c_int, len: *mut c_int) -> Status {
    let (Item { lane, index }, mut carried) = (item(request), None);
    let status = guard(|| lanes::with(lane, |lane| lane.test(index)).map(|now| carried = now));
    // SAFETY: NCCL passes a place for `done`, and for `len` one or null.
    unsafe {
        done.write(carried.is_some().into());
        if let Some(carried) = carried.filter(|_| !len.is_null()) {
            len.write(carried as c_int);
        }
    }
    status
}

/// An aborted communicator closes with requests pending, and frees their buffers next.
extern "C" fn close(connection: Object) -> Status {
    let (Item { lane, index }, began) = (item(connection), Instant::now());
    guard(|| {
        while !lanes::with(lane, |lane| lane.traffic().is_quiet(index))? {
            if began.elapsed() > GRACE {
                with_network(lane, |network| network.abort(index))?;
            }
            thread::sleep(Duration::from_micros(100));
        }
        lanes::with(lane, |lane| lane.close(index)).map(|()| lanes::close_if_unused(lane))
    })
}

extern "C" fn close_listen(listener: Object) -> Status {
    let Item { lane, index } = item(listener);
    let close = |network: &mut Network| network.close_listener(index as u32);
    guard(|| with_network(lane, close).map(|()| lanes::close_if_unused(lane)))
}
