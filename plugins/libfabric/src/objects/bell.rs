//! What a queue or a counter is waited on with.

use std::{
    ffi::c_int,
    io::{Read, Write},
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
};

use tagwire::Endpoint;

use crate::{
    errno::{Errno, Outcome},
    fi,
};

/// A descriptor that turns readable when its queue or counter may have changed.
pub struct Bell {
    writer: UnixStream,
    pub reader: UnixStream,
    armed: AtomicBool,
    signalled: AtomicBool,
}

impl Bell {
    pub fn for_object(wait_object: c_int) -> Outcome<Option<Arc<Self>>> {
        match wait_object {
            fi::WAIT_NONE => return Ok(None),
            fi::WAIT_UNSPEC | fi::WAIT_FD | fi::WAIT_YIELD => {}
            _ => return Err(Errno::NOT_IMPLEMENTED),
        }
        let open = || {
            let (writer, reader) = UnixStream::pair()?;
            writer.set_nonblocking(true).and(reader.set_nonblocking(true))?;
            Ok(Some(Arc::new(Self {
                writer,
                reader,
                armed: false.into(),
                signalled: false.into(),
            })))
        };
        open().map_err(|error: std::io::Error| error.raw_os_error().map_or(Errno::OTHER, Errno))
    }

    #[inline]
    pub fn ring(&self) {
        if self.armed.load(Ordering::SeqCst) && self.armed.swap(false, Ordering::SeqCst) {
            // A full socket is readable already.
            let _ = (&self.writer).write(&[0]);
        }
    }

    /// Ends a blocking read, now or else the next.
    pub fn signal(&self) {
        self.signalled.store(true, Ordering::SeqCst);
        self.ring();
    }

    pub fn is_signalled(&self) -> bool {
        self.signalled.load(Ordering::SeqCst)
    }

    pub fn take_signal(&self) -> bool {
        self.signalled.swap(false, Ordering::SeqCst)
    }

    /// Has the endpoints ring at their next news. Returns false if they have some already.
    pub fn arm<'a>(self: &Arc<Self>, mut endpoints: impl Iterator<Item = &'a Endpoint>) -> bool {
        while (&self.reader).read(&mut [0; 64]).is_ok_and(|len| len == 64) {}
        self.armed.store(true, Ordering::SeqCst);
        let waker = Waker::from(self.clone());
        endpoints.all(|endpoint| endpoint.notify(&waker))
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}
