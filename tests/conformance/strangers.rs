//! Other programs, other versions and other settings at the far end.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixStream},
    },
    thread,
};

use tagwire::SizeOption;

use crate::{admission::vacant_place, harness::*};

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// A connection to the node's listener, which never blocks.
fn call(node: &Node) -> Box<dyn Stream> {
    if node.world.fabric == Fabric::Shm {
        let name = format!("tagwire-{:016x}", node.address().id());
        let name = net::SocketAddr::from_abstract_name(name).unwrap();
        let stream = UnixStream::connect_addr(&name).unwrap();
        stream.set_nonblocking(true).unwrap();
        return Box::new(stream);
    }
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port_of(node.address()))).unwrap();
    stream.set_nonblocking(true).unwrap();
    Box::new(stream)
}

#[apply(without_adapters)]
fn callers_that_hang_up_say_nothing_or_talk_nonsense_are_dropped_and_delay_nobody(on: Fabric) {
    isolated(|| {
        let world = on.world();
        let (a, b) = (world.node(), world.node_with(&[("TAGWIRE_TIMEOUT", "1s")], |it| it));
        let garbage = payload(1, 20_000);
        let other_version = [&b"tagwire\x09"[..], &[0; 32]].concat();
        a.reach(&b);
        let transfers =
            SIZES.map(|len| (len, a.send(&b, TAG, &payload(len, len)), b.recv(ANY, len)));
        let mut callers = Vec::new();
        for words in [&[][..], b"tag", &garbage, &other_version].repeat(25) {
            drop(call(&b));
            let mut caller = call(&b);
            _ = caller.write(words);
            callers.push(caller);
            world.step();
        }
        for (len, sent, received) in transfers {
            received.holds(&payload(len, len));
            sent.ok();
        }
        world.node().reach(&b);
        for mut caller in callers {
            world.until("a caller to be dropped", || match caller.read(&mut [0; 64]) {
                Ok(len) => (len == 0).then_some(()),
                Err(cause) => (cause.kind() != std::io::ErrorKind::WouldBlock).then_some(()),
            });
        }
        b.assert_no_entries();
    });
}

fn failure_to_reach(place: &str, a: &Node) -> String {
    a.world.expect_no_traffic();
    let address = Address::server(place, b"secret").unwrap();
    unsafe { a.endpoint.send(a.peer(&address), 0, TAG, Buffer::EMPTY, Options::default()) }
        .unwrap();
    a.endpoint.explain(&await_entry(&a.endpoint)).unwrap_err().to_string()
}

#[apply(over_networks)]
fn a_dial_that_another_program_takes_and_never_answers_fails(on: Fabric) {
    let place = vacant_place();
    let _mute = TcpListener::bind(&place).unwrap();
    let a = on.world().node_with(&[("TAGWIRE_TIMEOUT", "1s")], |it| it);
    let why = failure_to_reach(&place, &a);
    assert!(why.contains("another program listens there and says nothing"), "{why}");
}

#[apply(over_sockets)]
fn a_peer_of_another_version_is_named_and_others_are_unaffected(on: Fabric) {
    let place = vacant_place();
    let (listener, socket) = (TcpListener::bind(&place).unwrap(), UdpSocket::bind(&place).unwrap());
    let mock = thread::spawn(move || {
        if on == Fabric::Tcp {
            let mut stream = listener.accept().unwrap().0;
            stream.write_all(b"tagwire\x09").unwrap();
            _ = stream.read_to_end(&mut Vec::new());
        } else {
            // The hello comes back as a challenge, which is the next kind of datagram.
            let mut datagram = [0; 256];
            let (len, from) = socket.recv_from(&mut datagram).unwrap();
            let preamble = datagram.windows(7).position(|it| it == b"tagwire").unwrap();
            (datagram[8], datagram[preamble + 7]) = (datagram[8] + 1, 9);
            socket.send_to(&datagram[..len], from).unwrap();
        }
        listener
    });
    let [a, b] = on.nodes();
    let why = failure_to_reach(&place, &a);
    assert!(why.contains("version 9") && why.contains("run the same tagwire"), "{why}");
    mock.join().unwrap();
    a.reach(&b);
}

#[apply(between_endpoints)]
fn peers_need_not_agree_on_buffers_or_sizes(on: Fabric) {
    let world = on.world();
    let [small, large] =
        ["1M", "1G"].map(|cap| world.node_with(&[("TAGWIRE_UNEXPECTED", cap)], |it| it));
    small.endpoint.set_size(SizeOption::InjectTagged, 0).unwrap();
    for (from, to) in [(&large, &small), (&small, &large)] {
        let lengths = [&SIZES[..], &[30_000; 60]].concat();
        let sent: Vec<_> =
            lengths.iter().map(|&len| from.send(to, TAG, &payload(len, len))).collect();
        from.reach(to);
        lengths.iter().for_each(|&len| _ = to.recv(ANY, len).holds(&payload(len, len)));
        all_ok(&sent);
    }
    large.inject(&small, &payload(1, 2000), Options::default());
    small.recv(ANY, 2000).holds(&payload(1, 2000));
}
