use std::thread;

use tagwire::{Address, Any, ErrorKind, Port, Result};

use crate::job::{LARGE, block_on, kind, on_each_provider, pattern, settings};

fn open(provider: &str) -> Result<Port> {
    Port::open_with(settings(provider), None)
}

fn ask(provider: &str, server: &Address, question: &[u8]) -> Result<Vec<u8>> {
    let port = open(provider)?;
    let server = port.contact(&server.to_string().parse()?)?;
    port.send(server, 0, question)?;
    Ok(port.recv(server, 1)?.1)
}

#[test]
fn clients_come_and_go_and_each_gets_its_own_answer() {
    on_each_provider(|provider| {
        let server = open(provider)?;
        let client = |seed| {
            for len in [0, 10, 100_000].repeat(4) {
                assert!(
                    ask(provider, server.address(), &pattern(len, seed)) == Ok(pattern(len, seed))
                );
            }
        };
        thread::scope(|scope| {
            (0..3).for_each(|seed| drop(scope.spawn(move || client(seed))));
            let mut contacts = Vec::new();
            for _ in 0..36 {
                let (status, text) = block_on(server.recv_async::<u8>(Any, Any))?;
                block_on(server.send_async(status.source, 1, text))?;
                assert!(!contacts.contains(&status.source));
                contacts.push(status.source);
            }
            let forgotten = |&contact: &_| {
                server.recv::<u8>(contact, 0).unwrap_err().to_string().contains("was forgotten")
            };
            assert!(contacts[..10].iter().all(forgotten), "departed clients leave residue");
            Ok(())
        })
    });
}

#[test]
fn a_message_outlives_its_sender() {
    on_each_provider(|provider| {
        let (server, client) = (open(provider)?, open(provider)?);
        client.send(client.contact(server.address())?, 0, b"bye")?;
        drop(client);
        let (status, text) = server.recv::<u8>(Any, 0)?;
        assert_eq!(text, b"bye");
        assert_eq!(kind(server.recv::<u8>(status.source, 0)), ErrorKind::PeerLost);
        Ok(())
    });
}

#[test]
fn forgetting_a_contact_ends_its_operations_and_it_may_return() {
    on_each_provider(|provider| {
        let (server, client) = (open(provider)?, open(provider)?);
        let service = client.contact(server.address())?;
        (0..2).try_for_each(|_| client.send(service, 0, b""))?;
        let first = server.recv::<u8>(Any, 0)?.0.source;
        assert_eq!(server.recv::<u8>(Any, 0)?.0.source, first);
        let unwanted = server.send_async(first, 1, vec![0u8; LARGE]);
        let noticed = client.recv_async::<u8>(service, 2);
        server.forget(first)?;
        assert_eq!(kind(block_on(unwanted)), ErrorKind::Cancelled);
        assert_eq!(kind(server.send(first, 0, b"")), ErrorKind::PeerLost);
        assert_eq!(kind(block_on(noticed)), ErrorKind::PeerLost);
        client.send(service, 0, b"again")?;
        assert_ne!(server.recv::<u8>(Any, 0)?.0.source, first);
        Ok(())
    });
}

#[test]
fn a_contact_outlasts_its_servers_restart() {
    let place =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    on_each_provider(move |_| {
        let client = open("tcp")?;
        let service = client.contact(&Address::server(&place, b"secret")?)?;
        for _ in 0..2 {
            assert_eq!(kind(client.recv::<u8>(service, 0)), ErrorKind::PeerLost);
            let server = Port::open_with(settings("tcp"), Some((&place, b"secret")))?;
            client.send(service, 0, b"hello")?;
            assert_eq!(server.recv::<u8>(Any, 0)?.1, b"hello");
        }
        Ok(())
    });
}
