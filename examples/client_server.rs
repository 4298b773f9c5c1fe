//! A server that shouts back at whoever writes to it. Neither side needs a launcher.
//!
//!     client_server serve              prints its address, and serves until told to quit
//!     client_server ADDRESS TEXT       prints the answer

use tagwire::{Any, Port, Result};

const QUESTION: u64 = 0;
const ANSWER: u64 = 1;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [word] if word == "serve" => serve(),
        [address, text] => ask(address, text),
        _ => {
            eprintln!("usage: client_server serve | client_server ADDRESS TEXT");
            std::process::exit(2)
        }
    }
}

fn serve() -> Result<()> {
    let port = Port::open()?;
    println!("{}", port.address());
    loop {
        let (status, text) = port.recv::<u8>(Any, QUESTION)?;
        // A client that has gone is no reason to stop.
        if let Err(error) = port.send(status.source, ANSWER, &text.to_ascii_uppercase()) {
            eprintln!("could not answer: {error}");
        }
        if text == b"quit" {
            return Ok(());
        }
    }
}

fn ask(address: &str, text: &str) -> Result<()> {
    let port = Port::open()?;
    let server = port.contact(&address.parse()?)?;
    port.send(server, QUESTION, text.as_bytes())?;
    let (_, answer) = port.recv::<u8>(server, ANSWER)?;
    println!("{}", String::from_utf8_lossy(&answer));
    Ok(())
}
