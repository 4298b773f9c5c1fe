//! libfabric, loaded at run time, and what its providers offer.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    mem,
    net::IpAddr,
    ptr,
    sync::LazyLock,
};

use crate::{
    error::{Error, ErrorKind, Result},
    libfabric::{
        abi::{Context, FabricAttr, Fid, Ignored, Info, array},
        fi,
    },
};

const FILE: &str = "libfabric.so.1";
/// The newest interface that this was written against.
const INTERFACE: u32 = fi::version(1, 18);
/// PSM's libraries install handlers for these as they load, wanted or not.
const SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGINT, libc::SIGTERM];

/// Every operation has a context of the larger size, and none has a vector or remote data.
const MODES: u64 = fi::CONTEXT | fi::CONTEXT2 | fi::ASYNC_IOV | fi::RX_CQ_DATA;
/// Packets are registered if need be, and no peer accesses memory.
const MR_MODES: c_int =
    fi::MR_LOCAL | fi::MR_ENDPOINT | fi::MR_ALLOCATED | fi::MR_VIRT_ADDR | fi::MR_PROV_KEY;

pub struct Library {
    version: unsafe extern "C" fn() -> u32,
    getinfo: unsafe extern "C" fn(u32, Ignored, Ignored, u64, *mut Info, *mut *mut Info) -> c_int,
    dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    freeinfo: unsafe extern "C" fn(*mut Info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fid, Context) -> c_int,
}

/// The text of a C string, which may be null.
///
/// # Safety
/// It ends in a NUL.
pub unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    text.unwrap_or_default().to_string_lossy().into()
}

impl Library {
    /// The library, which stays loaded.
    pub fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Library>> = LazyLock::new(|| {
            keeping_signal_handlers(Library::load).map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                let advice = "install libfabric, or add its folder to LD_LIBRARY_PATH";
                Error::new(ErrorKind::System, format!("cannot load {FILE} ({cause}); {advice}"))
            })
        });
        LOADED.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the signatures are those of the library's headers, and it is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(FILE)?));
            Ok(Self {
                version: *library.get("fi_version")?,
                getinfo: *library.get("fi_getinfo")?,
                dupinfo: *library.get("fi_dupinfo")?,
                freeinfo: *library.get("fi_freeinfo")?,
                strerror: *library.get("fi_strerror")?,
                fabric: *library.get("fi_fabric")?,
            })
        }
    }

    pub fn version(&self) -> u32 {
        // SAFETY: it only returns a number.
        unsafe { (self.version)() }
    }

    pub fn explain(&self, errno: c_int) -> String {
        // SAFETY: it returns a string for any number.
        unsafe { text((self.strerror)(errno.abs())) }
    }

    /// The reliable-datagram endpoints of `provider`, its preferred ones first.
    pub fn offers(&'static self, provider: &str) -> Vec<Offer> {
        let provider = CString::new(provider).unwrap_or_default();
        // SAFETY: the calls are made as fi_getinfo(3) says. The hints own the copy of the name.
        unsafe {
            let hints = self.copy(ptr::null());
            let wanted = &mut *hints.info;
            (wanted.caps, wanted.mode) = (fi::MSG | fi::SEND | fi::RECV, MODES);
            ((*wanted.tx).msg_order, (*wanted.rx).msg_order) = (fi::ORDER_SAS, fi::ORDER_SAS);
            (*wanted.ep).kind = fi::EP_RDM;
            (*wanted.fabric).prov_name = libc::strdup(provider.as_ptr());
            let domain = &mut *wanted.domain;
            (domain.threading, domain.data_progress) = (fi::THREAD_DOMAIN, fi::PROGRESS_MANUAL);
            (domain.resource_mgmt, domain.mr_mode) = (fi::RM_ENABLED, MR_MODES);

            let (version, mut first) = (self.version().min(INTERFACE), ptr::null_mut());
            if (self.getinfo)(version, ptr::null(), ptr::null(), 0, wanted, &mut first) != 0 {
                return Vec::new();
            }
            let list = std::iter::successors(first.as_ref(), |info| info.next.as_ref());
            let offers = list.map(|info| self.copy(info)).collect();
            (self.freeinfo)(first);
            offers
        }
    }

    /// # Safety
    /// `info` is the library's, or null for an empty one.
    unsafe fn copy(&'static self, info: *const Info) -> Offer {
        // SAFETY: the caller's promise.
        let info = unsafe { (self.dupinfo)(info) };
        assert!(!info.is_null(), "out of memory");
        Offer { library: self, info }
    }
}

fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a valid action, and each one is put back as it was read.
    unsafe {
        let before = SIGNALS.map(|signal| {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (signal, action)
        });
        let loaded = load();
        for (signal, action) in &before {
            libc::sigaction(*signal, action, ptr::null_mut());
        }
        loaded
    }
}

/// One `fi_info`, with all its attributes.
pub struct Offer {
    pub library: &'static Library,
    pub info: *mut Info,
}

impl Offer {
    /// With its layers, as in `tcp;ofi_rxm`.
    pub fn provider(&self) -> String {
        // SAFETY: the info is whole.
        unsafe { text((*(*self.info).fabric).prov_name) }
    }

    pub fn domain(&self) -> String {
        // SAFETY: the info is whole.
        unsafe { text((*(*self.info).domain).name) }
    }

    /// The IP address that the endpoint would have, if it goes by one.
    pub fn ip(&self) -> Option<IpAddr> {
        // SAFETY: the info is whole.
        let (format, bytes) = unsafe {
            let info = &*self.info;
            (info.addr_format, array(info.src_addr, info.src_addrlen))
        };
        let v4 = || Some(<[u8; 4]>::try_from(bytes.get(4..8)?).ok()?.into());
        let v6 = || Some(<[u8; 16]>::try_from(bytes.get(8..24)?).ok()?.into());
        match format {
            fi::SOCKADDR | fi::SOCKADDR_IN | fi::SOCKADDR_IN6 => v6().or_else(v4),
            _ => None,
        }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: it came from `fi_dupinfo`.
        unsafe { (self.library.freeinfo)(self.info) }
    }
}
