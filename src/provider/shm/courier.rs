//! What a link's Unix socket carries after the handshake: wake-ups and descriptors.

use std::{
    collections::VecDeque,
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

use rustix::{
    cmsg_space,
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use smallvec::SmallVec;
use socket2::Socket;

/// A byte alone is a wake-up. With descriptors, it says what they are.
const WAKE: u8 = 0;
const REGION: u8 = 1;
const FAREWELL: u8 = 2;
/// Comes alone too, and says that its sender has mapped what the greeting brought.
const ATTACHED: u8 = 3;
/// The greeting is one byte too: this bit, and the sender's doorbell bit for the link.
const GREETING: u8 = 1 << 7;

/// Opens each direction of a link.
pub struct Greeting<File> {
    pub ring: File,
    pub home: File,
    pub bell: u32,
}

fn send(socket: &Socket, byte: u8, files: &[BorrowedFd<'_>]) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    sendmsg(socket, &[IoSlice::new(&[byte])], &mut control, SendFlags::NOSIGNAL).map(drop)
}

pub fn greet(socket: &Socket, greeting: Greeting<BorrowedFd<'_>>) -> Result<(), Errno> {
    send(socket, GREETING | (greeting.bell % 64) as u8, &[greeting.ring, greeting.home])
}

pub fn confirm(socket: &Socket) {
    // The socket has room, and a hang-up is reported by reading.
    let _ = send(socket, ATTACHED, &[]);
}

pub fn wake(socket: &Socket) {
    // A full socket is readable already, and a hang-up is reported by reading.
    let _ = send(socket, WAKE, &[]);
}

pub fn share_region(socket: &Socket, file: BorrowedFd<'_>) -> bool {
    send(socket, REGION, &[file]).is_ok()
}

/// Passes a descriptor that the peer holds until it has finished reading the link, or dies.
pub fn bid_farewell(socket: &Socket, token: BorrowedFd<'_>) -> Result<(), Errno> {
    send(socket, FAREWELL, &[token])
}

/// What has come over a socket.
#[derive(Default)]
pub struct Mailbox {
    /// `Err` if its descriptors did not fit under this process's limit.
    pub greeting: Option<Result<Greeting<OwnedFd>, Errno>>,
    pub confirmed: bool,
    pub regions: VecDeque<OwnedFd>,
    farewell: Option<OwnedFd>,
    pub hung_up: bool,
}

impl Mailbox {
    /// Reads the socket dry.
    pub fn collect(&mut self, socket: &Socket) {
        while !self.hung_up {
            let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let mut bytes = [0; 64];
            let slices = &mut [IoSliceMut::new(&mut bytes)];
            let len = match recvmsg(socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(message) => message.bytes,
                Err(Errno::AGAIN) => return,
                Err(Errno::INTR) => continue,
                Err(_) => 0,
            };
            let files = control.drain().filter_map(|message| match message {
                RecvAncillaryMessage::ScmRights(files) => Some(files),
                _ => None,
            });
            self.confirmed |= bytes[..len].contains(&ATTACHED);
            // A read stops after the first byte that has descriptors.
            self.sort(bytes[..len].last().copied(), files.flatten().collect());
        }
    }

    fn sort(&mut self, byte: Option<u8>, mut files: SmallVec<OwnedFd, 2>) {
        match byte {
            None => self.hung_up = true,
            Some(REGION) => self.regions.extend(files),
            Some(FAREWELL) => self.farewell = files.pop(),
            Some(byte @ GREETING..) => {
                let greeting = |(home, ring)| Greeting { ring, home, bell: u32::from(byte % 64) };
                self.greeting =
                    Some(files.pop().zip(files.pop()).map(greeting).ok_or(Errno::MFILE));
            }
            Some(_) => {}
        }
    }
}
