//! PMIx, which Open MPI's mpirun and `srun --mpi=pmix` serve, through libpmix loaded at run time.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem,
    path::Path,
    ptr,
    sync::{OnceLock, mpsc},
};

use libloading::Library;

use super::{Place, detect::variable, wire::Deadline};
use crate::error::{Error, ErrorKind, Result};

// From pmix_common.h, whose layouts and numbers the PMIx standard fixes.
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;
const OPERATION_SUCCEEDED: c_int = -157;

const KEY: &CStr = c"tagwire.card";

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Data {
    flag: bool,
    string: *mut c_char,
    uint32: u32,
    largest: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Callback = unsafe extern "C" fn(c_int, *mut c_void);

struct Client {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(
        *const Process,
        usize,
        *const Info,
        usize,
        Callback,
        *mut c_void,
    ) -> c_int,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    me: Process,
}

fn client() -> Result<&'static Client> {
    static CLIENT: OnceLock<Result<Client>> = OnceLock::new();
    CLIENT.get_or_init(Client::connect).as_ref().map_err(Error::clone)
}

pub(super) fn start() -> Result<Place> {
    let client = client()?;
    let size = client.get(RANK_WILDCARD, c"pmix.job.size", TYPE_UINT32)?;
    // SAFETY: `get` checked the type.
    Place::new(client.me.rank as usize, unsafe { size.uint32 } as usize)
}

pub(super) fn all_gather(place: Place, value: &[u8], deadline: Deadline) -> Result<Vec<Vec<u8>>> {
    let client = client()?;
    client.publish(value)?;
    client.fence(deadline)?;
    let values = (0..place.size as u32).map(|rank| client.fetch(rank)).collect::<Result<_>>()?;
    // SAFETY: no arguments to get wrong; it pairs with the one PMIx_Init.
    client.check("PMIx_Finalize", unsafe { (client.finalize)(ptr::null(), 0) })?;
    Ok(values)
}

impl Client {
    fn connect() -> Result<Self> {
        const NAME: &str = "libpmix.so.2";
        // Open MPI 5 says where its own copy is.
        let own = variable("OMPI_LIBDIR_LOC").map(|folder| Path::new(&folder).join(NAME));
        let path = own.filter(|path| path.exists()).unwrap_or(NAME.into());
        let mut client = Self::load(&path).map_err(|why| {
            let cause = std::error::Error::source(&why).map_or(why.to_string(), |c| c.to_string());
            let message = format!(
                "the launcher speaks PMIx but {NAME} cannot be loaded ({cause}): install it \
                 (Debian's libpmix2) or add its folder to LD_LIBRARY_PATH"
            );
            Error::new(ErrorKind::System, message)
        })?;
        // SAFETY: `me` is a pmix_proc_t to fill in.
        let status = unsafe { (client.init)(&mut client.me, ptr::null(), 0) };
        client.check("PMIx_Init", status).map(|()| client)
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: these are the standard's signatures. The library starts threads, so it is never
        // unloaded, which also keeps the pointers valid.
        unsafe {
            let library = mem::ManuallyDrop::new(Library::new(path)?);
            Ok(Self {
                init: *library.get("PMIx_Init")?,
                finalize: *library.get("PMIx_Finalize")?,
                put: *library.get("PMIx_Put")?,
                commit: *library.get("PMIx_Commit")?,
                fence: *library.get("PMIx_Fence_nb")?,
                get: *library.get("PMIx_Get")?,
                describe: *library.get("PMIx_Error_string")?,
                me: Process { namespace: [0; 256], rank: 0 },
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: PMIx_Error_string returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(Error::new(ErrorKind::System, format!("cannot join the job: {call} gave {cause}")))
    }

    fn publish(&self, value: &[u8]) -> Result<()> {
        let text = CString::new(hex::encode(value)).expect("hex has no NUL");
        let mut value =
            Value { kind: TYPE_STRING, data: Data { string: text.as_ptr().cast_mut() } };
        // SAFETY: PMIx copies the key and the value.
        self.check("PMIx_Put", unsafe { (self.put)(SCOPE_GLOBAL, KEY.as_ptr(), &mut value) })?;
        // SAFETY: no arguments.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// The non-blocking fence, as servers apply PMIx's own timeout only in some phases.
    fn fence(&self, deadline: Deadline) -> Result<()> {
        unsafe extern "C" fn ended(status: c_int, sender: *mut c_void) {
            // SAFETY: the box made below, which PMIx passes back once.
            let _ = unsafe { Box::from_raw(sender.cast::<mpsc::Sender<c_int>>()) }.send(status);
        }

        const COLLECT: &[u8] = b"pmix.collect";
        let value = Value { kind: TYPE_BOOL, data: Data { flag: true } };
        let mut info = Info { key: [0; 512], flags: 0, value };
        info.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // The fence may outlive this call, so its arguments do.
        let (job, info) = Box::leak(Box::new((Process { rank: RANK_WILDCARD, ..self.me }, info)));
        let (sender, receiver) = mpsc::channel::<c_int>();
        let sender = Box::into_raw(Box::new(sender)).cast();
        // SAFETY: all the pointers stay valid.
        match unsafe { (self.fence)(job, 1, info, 1, ended, sender) } {
            OPERATION_SUCCEEDED => return Ok(()),
            status => self.check("PMIx_Fence", status)?,
        }
        let status = deadline.left().and_then(|left| receiver.recv_timeout(left).ok());
        self.check("PMIx_Fence", status.ok_or_else(|| deadline.missed_by_some())?)
    }

    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data> {
        let (process, mut found) = (Process { rank, ..self.me }, ptr::null_mut());
        // SAFETY: the pointers are valid for the call.
        let status = unsafe { (self.get)(&process, key.as_ptr(), ptr::null(), 0, &mut found) };
        self.check("PMIx_Get", status)?;
        // SAFETY: on success `found` is a value from malloc that the caller owns.
        let value = unsafe {
            let value = found.read();
            libc::free(found.cast());
            value
        };
        if value.kind != kind {
            return Err(Error::new(
                ErrorKind::System,
                format!("PMIx's {key:?} has the wrong type"),
            ));
        }
        Ok(value.data)
    }

    fn fetch(&self, rank: u32) -> Result<Vec<u8>> {
        let data = self.get(rank, KEY, TYPE_STRING)?;
        // SAFETY: `get` checked the type; the string is from malloc and ours to free.
        let value = unsafe {
            let text = if data.string.is_null() { c"" } else { CStr::from_ptr(data.string) };
            let value = hex::decode(text.to_bytes());
            libc::free(data.string.cast());
            value
        };
        value.map_err(|why| Error::invalid(format!("rank {rank} published no address: {why}")))
    }
}
