//! How sockets are set up, and how their failures are put into words.

use std::{io, time::Duration};

use rustix::process::{Resource, getrlimit};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use crate::error::{Error, ErrorKind};

/// A non-blocking stream socket that is closed on exec.
pub(crate) fn open(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Starts to connect. Over TCP, `timeout` limits how long the other host may stay silent.
pub(crate) fn call(place: &SockAddr, timeout: Duration) -> io::Result<Socket> {
    let socket = open(place.domain())?;
    if !place.is_unix() {
        tune_tcp(&socket, timeout)?;
        limit_silence(&socket, Some(timeout))?;
    }
    match socket.connect(place) {
        Err(e) if !matches!(e.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR)) => Err(e),
        _ => Ok(socket),
    }
}

/// Makes a TCP connection send at once, and fail when idle if the other host is silent for `timeout`.
pub(super) fn tune_tcp(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let seconds = timeout.as_secs();
    let (idle, interval) = ((seconds / 2).max(1), (seconds / 10).max(1));
    let probes = (seconds.saturating_sub(idle) / interval).max(2);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(Duration::from_secs(idle))
            .with_interval(Duration::from_secs(interval))
            .with_retries(probes as u32),
    )
}

/// Limits how long sent bytes may go unacknowledged. Only where little is sent: the limit would also
/// end a connection whose live peer has merely let its window fill.
pub(crate) fn limit_silence(socket: &Socket, timeout: Option<Duration>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return socket.set_tcp_user_timeout(timeout);
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (socket, timeout);
        Ok(())
    }
}

pub(crate) fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub(crate) fn is_out_of_files(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// `cause`, with the limit if it is one.
pub(crate) fn describe(cause: &io::Error) -> String {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "this process is at its limit of {} open files (raise it with ulimit -n)",
            file_limit()
        ),
        Some(libc::ENFILE) => "this host is at its limit of open files (raise fs.file-max)".into(),
        _ => cause.to_string(),
    }
}

/// A failed call on a socket; `doing` completes "cannot ...".
pub(crate) fn failure(doing: &str, cause: &io::Error) -> Error {
    Error::new(ErrorKind::System, format!("cannot {doing}: {}", describe(cause)))
}
