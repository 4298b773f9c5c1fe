//! Notices a host that went silent while bytes were on their way to it.
//!
//! Keepalive covers only idle connections. `TCP_USER_TIMEOUT` covers the others, but it also ends
//! one whose peer is stopped with a full window, though that peer's kernel answers every probe. So
//! this asks the kernel whether its probes and retransmissions are being answered.

use std::time::Duration;

use socket2::Socket;

/// Watches one link.
#[derive(Default)]
pub(super) struct Watchdog {
    /// Retransmissions that were answered, though the data is still unacknowledged.
    answered: u8,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{mem, os::fd::AsRawFd};

    use super::{Duration, Socket, Watchdog};

    /// Since Linux 6.15.
    const TCP_RTO_MAX_MS: libc::c_int = 44;

    impl Watchdog {
        pub fn new(socket: &Socket, timeout: Duration) -> Self {
            // Keeps window probes frequent. Older kernels refuse, and back off to two minutes.
            let most = (timeout.as_millis() / 4).clamp(1000, 120_000) as libc::c_int;
            let (value, len) = ((&raw const most).cast(), size_of_val(&most) as libc::socklen_t);
            // SAFETY: `value` points to `len` bytes.
            unsafe {
                libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, value, len)
            };
            Self::default()
        }

        /// Whether the other host has ignored two tries, and said nothing for `timeout`.
        pub fn barks(&mut self, socket: &Socket, timeout: Duration) -> bool {
            // SAFETY: the struct is all integers. Zeros mean a live peer, should the call fail.
            let mut info: libc::tcp_info = unsafe { mem::zeroed() };
            let (value, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
            // SAFETY: `value` points to `len` bytes.
            unsafe {
                libc::getsockopt(
                    socket.as_raw_fd(),
                    libc::IPPROTO_TCP,
                    libc::TCP_INFO,
                    value,
                    &mut len,
                )
            };
            let heard_last = info.tcpi_last_ack_recv <= info.tcpi_last_data_sent;
            if heard_last || info.tcpi_retransmits < self.answered {
                self.answered = info.tcpi_retransmits;
            }
            let ignored = info.tcpi_probes.max(info.tcpi_retransmits - self.answered);
            ignored >= 2 && u128::from(info.tcpi_last_ack_recv) >= timeout.as_millis()
        }

        /// Whether the peer's kernel has acknowledged all that was written.
        pub fn acknowledged(socket: &Socket) -> bool {
            let mut bytes: libc::c_int = 0;
            // SAFETY: on a socket this request is SIOCOUTQ, which writes one int.
            unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
            bytes == 0
        }
    }
}

/// Elsewhere the kernel's own retransmission limit applies.
#[cfg(not(target_os = "linux"))]
impl Watchdog {
    pub fn new(_: &Socket, _: Duration) -> Self {
        Self::default()
    }

    pub fn barks(&mut self, _: &Socket, _: Duration) -> bool {
        let _ = self.answered;
        false
    }

    /// Whether the peer's kernel has acknowledged all that was written.
    pub fn acknowledged(socket: &Socket) -> bool {
        use std::os::fd::AsRawFd;
        let mut bytes: libc::c_int = 0;
        let (value, mut len) = ((&raw mut bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
        // SAFETY: `value` points to `len` bytes.
        unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NWRITE, value, &mut len)
        };
        bytes == 0
    }
}
