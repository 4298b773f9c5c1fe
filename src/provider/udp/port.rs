//! One UDP socket.

use std::{
    io::{self, IoSliceMut},
    net::{IpAddr, SocketAddr, UdpSocket},
};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;

/// The system grants no more than `net.core.rmem_max`.
const BUFFER: usize = 4 << 20;
/// What fits in IPv6's least MTU.
const SAFE_DATAGRAM: usize = 1232;

pub struct Port {
    pub socket: UdpSocket,
    pub ip: IpAddr,
    pub capacity: usize,
    /// Made at the first use, which most jobs never come to.
    state: Option<UdpSocketState>,
}

impl Port {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let options = SockRef::from(&socket);
        options.set_recv_buffer_size(BUFFER)?;
        options.set_send_buffer_size(BUFFER)?;
        // The kernel counts its own bookkeeping, and frees lazily.
        let capacity = options.recv_buffer_size()? / 3;
        Ok(Self { ip: socket.local_addr()?.ip(), socket, capacity, state: None })
    }

    fn prepared(&mut self) -> io::Result<(&UdpSocketState, &UdpSocket)> {
        if self.state.is_none() {
            self.state = Some(UdpSocketState::new((&self.socket).into())?);
            #[cfg(target_os = "linux")]
            undo_quic_options(&self.socket);
        }
        Ok((self.state.as_ref().expect("it was just made"), &self.socket))
    }

    /// How many datagrams one call can send.
    pub fn segments(&self) -> usize {
        self.state.as_ref().map_or(1, UdpSocketState::max_gso_segments)
    }

    /// False if the socket is full. Any other failure loses the datagrams.
    pub fn send(&mut self, destination: SocketAddr, contents: &[u8], segment: usize) -> bool {
        let segment_size = (contents.len() > segment).then_some(segment);
        let transmit = Transmit { destination, ecn: None, contents, segment_size, src_ip: None };
        match self.prepared().and_then(|(state, socket)| state.try_send(socket.into(), &transmit)) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return false,
            // The path has turned out narrower. The kernel splits only datagrams that come alone.
            Err(cause)
                if segment_size.is_some()
                    && matches!(
                        cause.raw_os_error(),
                        Some(libc::EMSGSIZE | libc::EINVAL | libc::EIO)
                    ) =>
            {
                contents
                    .chunks(segment)
                    .for_each(|datagram| drop(self.socket.send_to(datagram, destination)));
            }
            Err(cause) => tracing::debug!("cannot send to {destination}: {cause}"),
            Ok(()) => {}
        }
        true
    }

    pub fn receive(&mut self, runs: &mut [IoSliceMut<'_>], about: &mut [RecvMeta]) -> usize {
        self.prepared()
            .and_then(|(state, socket)| state.recv(socket.into(), runs, about))
            .unwrap_or(0)
    }

    pub fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }
}

/// QUIC wants time stamps, which slow all of a host's traffic, and finds a path's MTU by itself.
#[cfg(target_os = "linux")]
fn undo_quic_options(socket: &UdpSocket) {
    use std::os::fd::AsRawFd;
    for (level, name, value) in [
        (libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 0),
        (libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_WANT),
        (libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_WANT),
        (libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, 0),
    ] {
        let (value, len) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
        // SAFETY: `value` points to `len` bytes. The other family's options are refused, harmlessly.
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) };
    }
}

/// The longest datagram that goes to `place` in one piece. Nothing is sent.
pub fn longest(place: SocketAddr) -> usize {
    #[cfg(target_os = "linux")]
    {
        use rustix::net::sockopt::{ip_mtu, ipv6_mtu};
        let ask = || -> io::Result<u32> {
            let probe = UdpSocket::bind((crate::provider::tcp::any_like(place.ip()), 0))?;
            probe.connect(place)?;
            Ok(if place.is_ipv4() {
                ip_mtu(&probe)?.saturating_sub(28)
            } else {
                ipv6_mtu(&probe)?.saturating_sub(48)
            })
        };
        if let Ok(longest) = ask() {
            return longest as usize;
        }
    }
    let _ = place;
    SAFE_DATAGRAM
}
