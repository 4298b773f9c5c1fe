//! An open device with its protection domain, and memory registered there.

use std::{io, path::Path, ptr::NonNull, slice, sync::Arc};

use bytemuck::Zeroable;
use rustix::process::{Resource, getrlimit};

use super::sys::{self, Ibverbs, made, status};
use crate::{
    error::{Error, ErrorKind, Result},
    provider::{contract::Pinned, sockets},
};

pub(super) struct Device {
    pub api: &'static Ibverbs,
    pub name: String,
    pub attributes: sys::DeviceAttr,
    pub iwarp: bool,
    /// Whether librdmacm makes its connections.
    pub managed: bool,
    context: NonNull<sys::Context>,
    pub pd: sys::Handle,
}

// SAFETY: libibverbs may be called from any thread, and nothing here changes after opening.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

pub(super) fn unusable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, why.into())
}

/// Whether the kernel offers any device. This is all that a host without one pays.
pub(super) fn any_present() -> bool {
    let entries = Path::new("/sys/class/infiniband_verbs").read_dir().into_iter().flatten();
    entries.flatten().any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"uverbs"))
}

/// A failed call on a device; `doing` completes "cannot ...".
pub(super) fn failure(doing: &str, cause: &io::Error) -> Error {
    let pinning = matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    match getrlimit(Resource::Memlock).current {
        Some(limit) if pinning => Error::new(
            ErrorKind::System,
            format!(
                "cannot {doing}: locked memory is limited to {} KiB; raise it with `ulimit -l \
                 unlimited` (memlock in /etc/security/limits.conf, LimitMEMLOCK for a service \
                 such as slurmd, --ulimit memlock=-1 for a container)",
                limit >> 10
            ),
        ),
        _ => sockets::failure(doing, cause),
    }
}

impl Device {
    /// Tries each device whose name is `wanted`. iWARP devices are always `managed`.
    pub fn open_all(
        wanted: impl Fn(&str) -> bool,
        managed: bool,
    ) -> Result<Vec<Result<Arc<Self>>>> {
        let api = Ibverbs::get().map_err(unusable)?;
        let mut count = 0;
        // SAFETY: the list holds `count` devices, and a device that was opened outlives it.
        unsafe {
            let list = made((api.ibv_get_device_list)(&mut count))
                .map_err(|cause| failure("list the RDMA devices", &cause))?;
            let devices = slice::from_raw_parts(list.as_ptr(), count as usize).iter();
            let opened = devices
                .map(|&device| (device, sys::string((*device).name.as_ptr())))
                .filter(|(_, name)| wanted(name))
                .map(|(device, name)| Self::open(api, device, name, managed))
                .collect();
            (api.ibv_free_device_list)(list.as_ptr());
            Ok(opened)
        }
    }

    /// # Safety
    /// `device` is in a list that has not been freed.
    unsafe fn open(
        api: &'static Ibverbs,
        device: *mut sys::Device,
        name: String,
        managed: bool,
    ) -> Result<Arc<Self>> {
        let failed = |cause| failure(&format!("open {name} (see /dev/infiniband)"), &cause);
        // SAFETY: the caller's promise; the context is open from its making on.
        unsafe {
            let iwarp = match (*device).transport_type {
                sys::TRANSPORT_IB => false,
                sys::TRANSPORT_IWARP => true,
                _ => return Err(unusable(format!("{name} is not InfiniBand, RoCE or iWARP"))),
            };
            let mut this = Self {
                api,
                name: name.clone(),
                attributes: Zeroable::zeroed(),
                iwarp,
                managed: managed || iwarp,
                context: made((api.ibv_open_device)(device)).map_err(failed)?,
                pd: std::ptr::null_mut(),
            };
            status((api.ibv_query_device)(this.context(), &mut this.attributes)).map_err(failed)?;
            this.pd = made((api.ibv_alloc_pd)(this.context())).map_err(failed)?.as_ptr();
            Ok(Arc::new(this))
        }
    }

    #[inline]
    pub fn context(&self) -> *mut sys::Context {
        self.context.as_ptr()
    }

    pub fn port(&self, number: u8) -> io::Result<sys::PortAttr> {
        let mut attributes = sys::PortAttr::zeroed();
        // SAFETY: the context is open.
        status(unsafe { (self.api.ibv_query_port)(self.context(), number, &mut attributes) })?;
        Ok(attributes)
    }

    /// `None` for an empty place in the port's table.
    pub fn gid(&self, port: u8, index: u8) -> Option<sys::GidEntry> {
        let (mut entry, size) = (sys::GidEntry::zeroed(), size_of::<sys::GidEntry>());
        let query = self.api._ibv_query_gid_ex;
        // SAFETY: the context is open.
        let code = unsafe { query(self.context(), port.into(), index.into(), &mut entry, 0, size) };
        (code == 0).then_some(entry)
    }

    /// Whether registered memory stays this process's own across a `fork`. It does since Linux
    /// 5.13, or with `RDMAV_FORK_SAFE`.
    pub fn survives_fork(&self) -> bool {
        // SAFETY: it only reads a flag.
        unsafe { (self.api.ibv_is_fork_initialized)() != sys::FORK_DISABLED }
    }

    /// How many reads a queue pair may have under way, in either direction.
    pub fn read_depth(&self) -> u8 {
        self.attributes.max_qp_rd_atom.min(self.attributes.max_qp_init_rd_atom).clamp(1, 16) as u8
    }

    /// The rights that the destination of an RDMA read needs.
    pub fn read_sink_access(&self) -> u32 {
        sys::ACCESS_LOCAL_WRITE | if self.iwarp { sys::ACCESS_REMOTE_WRITE } else { 0 }
    }

    pub fn explain(&self, completion: &sys::Wc) -> String {
        // SAFETY: it returns a static string for any status.
        unsafe { sys::string((self.api.ibv_wc_status_str)(completion.status)) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all that was made on the device holds a reference to it, and so is gone.
        unsafe {
            if !self.pd.is_null() {
                (self.api.ibv_dealloc_pd)(self.pd);
            }
            (self.api.ibv_close_device)(self.context());
        }
    }
}

/// Registered memory. The device does not touch it once this is dropped.
pub(super) struct MemoryRegion {
    device: Arc<Device>,
    region: NonNull<sys::Mr>,
    pub lkey: u32,
    pub rkey: u32,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for MemoryRegion {}

impl MemoryRegion {
    /// # Safety
    /// While the result lives, the device may use the range as `access` says.
    pub unsafe fn new(
        device: &Arc<Device>,
        start: *mut u8,
        len: usize,
        access: u32,
    ) -> io::Result<Self> {
        // SAFETY: the caller's promise, and the domain is allocated.
        unsafe {
            let region = made((device.api.ibv_reg_mr)(device.pd, start, len, access))?;
            let (lkey, rkey) = (region.as_ref().lkey, region.as_ref().rkey);
            Ok(Self { device: device.clone(), region, lkey, rkey })
        }
    }
}

impl Pinned for MemoryRegion {}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        // SAFETY: it is registered. Only memory windows, which are not used, can make this fail.
        unsafe { (self.device.api.ibv_dereg_mr)(self.region.as_ptr()) };
    }
}

/// The device's record of the way to another port, which datagrams name.
pub(super) struct PathHandle {
    device: Arc<Device>,
    handle: sys::Handle,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for PathHandle {}

impl PathHandle {
    pub fn new(device: &Arc<Device>, mut way: sys::AhAttr) -> io::Result<Self> {
        // SAFETY: the domain is allocated.
        let handle = made(unsafe { (device.api.ibv_create_ah)(device.pd, &mut way) })?.as_ptr();
        Ok(Self { device: device.clone(), handle })
    }

    /// As a request holds it.
    pub fn number(&self) -> u64 {
        self.handle.expose_provenance() as u64
    }
}

impl Drop for PathHandle {
    fn drop(&mut self) {
        // SAFETY: it exists.
        unsafe { (self.device.api.ibv_destroy_ah)(self.handle) };
    }
}
