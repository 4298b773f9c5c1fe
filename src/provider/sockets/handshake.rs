//! Admission, without any I/O. Both sides prove that they hold the acceptor's token, which never
//! travels.
//!
//! | From | Message | Holds |
//! |-|-|-|
//! | dialer | [`Hello`] | a nonce, signed for the endpoint it wants |
//! | acceptor | [`Reply`] | its own nonce, and a signature of both |
//! | dialer | [`Proof`] | its address, masked; signatures of that and of its job key |
//! | acceptor | [`Reply`] | the signed verdict |
//!
//! A hello can be replayed, so the acceptor has to be free to drop any unfinished handshake. That
//! is why the dialer sends no frame before the verdict: until then it can simply dial again.

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::{
    address::{Address, Token},
    error,
    mac::{self, Mac},
};

const VERSION: u8 = 3;
/// Starts each side's first message in every version; the last byte is the version.
const PREAMBLE: [u8; 8] = [b't', b'a', b'g', b'w', b'i', b'r', b'e', VERSION];

pub(super) type Nonce = [u8; 16];

/// Nonces that never repeat and cannot be foreseen.
pub(crate) struct Nonces {
    seed: [u8; 32],
    count: u64,
}

impl Nonces {
    pub fn new() -> error::Result<Self> {
        Ok(Self { seed: mac::random()?, count: 0 })
    }

    pub fn next(&mut self) -> Nonce {
        self.count += 1;
        mac::sign(&self.seed, &[&self.count.to_le_bytes()])
    }
}

/// Who an endpoint is to those it dials and accepts.
pub(crate) struct Identity {
    pub address: Address,
    pub job_key: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Hello {
    preamble: [u8; 8],
    nonce: Nonce,
    mac: Mac,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Reply {
    preamble: [u8; 8],
    code: u8,
    /// The acceptor's nonce, or a refusal's detail.
    data: [u8; 16],
    mac: Mac,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Proof {
    address: [u8; 512],
    job: Mac,
    mac: Mac,
}

const CHALLENGE: u8 = 1;
const WELCOME: u8 = 2;
const OTHER_JOB: u8 = 3;
const WRONG_ENDPOINT: u8 = 4;
const AGAIN: u8 = 5;
const OUT_OF_FILES: u8 = 6;
const FULL: u8 = 7;

/// Why a handshake ended without a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The other side does not speak this protocol.
    Foreign,
    /// The other side speaks this version of it.
    Version(u8),
    /// The two sides mean different endpoints, or hold different tokens.
    WrongEndpoint,
    /// The acceptor dropped a handshake that took long; the dialer should start over.
    Again,
    /// The acceptor is at this limit of open files.
    OutOfFiles(u64),
    /// Both hold the token, but their job keys differ.
    OtherJob,
    /// The acceptor wants no more connections.
    Full,
}

impl Refusal {
    /// In words, for the dialer.
    pub fn explain(self) -> String {
        match self {
            Self::Foreign => "another program listens there (check the port)".into(),
            Self::Version(theirs) => format!(
                "it speaks version {theirs} of the protocol, and this side {VERSION} \
                 (run the same tagwire on both)"
            ),
            Self::WrongEndpoint => {
                "another endpoint listens there (the address is stale, or the secret wrong)".into()
            }
            Self::OutOfFiles(limit) => {
                format!("the peer is at its limit of {limit} open files (raise it with ulimit -n)")
            }
            Self::Again => "it asked for a new connection".into(),
            Self::OtherJob => "it has a different job key".into(),
            Self::Full => {
                "it takes no more connections (see its TAGWIRE_CONNECTIONS and TAGWIRE_PROVIDERS)"
                    .into()
            }
        }
    }
}

/// Checks the start of a [`Hello`] or [`Reply`], however little has arrived.
pub(crate) fn check_preamble(bytes: &[u8]) -> Result<(), Refusal> {
    match bytes.iter().zip(PREAMBLE).position(|(&got, expected)| got != expected) {
        None => Ok(()),
        Some(at) if at == PREAMBLE.len() - 1 => Err(Refusal::Version(bytes[at])),
        Some(_) => Err(Refusal::Foreign),
    }
}

impl Reply {
    /// Tells a dialer why it is turned away. It is unsigned, as the dialer may lack the token.
    pub fn refusing(why: Refusal) -> Self {
        let (code, detail) = match why {
            Refusal::Again => (AGAIN, 0),
            Refusal::Full => (FULL, 0),
            Refusal::OutOfFiles(limit) => (OUT_OF_FILES, limit),
            _ => (WRONG_ENDPOINT, 0),
        };
        Self { preamble: PREAMBLE, code, data: u128::from(detail).to_le_bytes(), mac: [0; 16] }
    }
}

/// What one side knows of a handshake. All signatures cover all of it.
#[derive(Clone, Copy)]
pub(crate) struct Handshake {
    token: Token,
    acceptor: [u8; 8],
    dialer_nonce: Nonce,
    /// Zeros until the challenge.
    acceptor_nonce: Nonce,
}

impl Handshake {
    fn new(acceptor: &Address, dialer_nonce: Nonce) -> Self {
        let (token, acceptor) = (*acceptor.token(), acceptor.id().to_le_bytes());
        Self { token, acceptor, dialer_nonce, acceptor_nonce: [0; 16] }
    }

    /// The dialer's first step.
    pub fn hello(to: &Address, nonce: Nonce) -> (Self, Hello) {
        let this = Self::new(to, nonce);
        (this, Hello { preamble: PREAMBLE, nonce, mac: this.sign("hello", &[]) })
    }

    /// The acceptor's first step.
    pub fn challenge(me: &Identity, hello: &Hello, nonce: Nonce) -> Result<(Self, Reply), Refusal> {
        let mut this = Self::new(&me.address, hello.nonce);
        this.verify("hello", &[], &hello.mac)?;
        this.acceptor_nonce = nonce;
        Ok((this, this.reply(CHALLENGE)))
    }

    /// The dialer's second step.
    pub fn prove(&mut self, me: &Identity, challenge: &Reply) -> Result<Proof, Refusal> {
        self.acceptor_nonce = challenge.data;
        self.expect(CHALLENGE, challenge)?;
        let mut proof = Proof::zeroed();
        let address = me.address.to_bytes();
        proof.address[..address.len()].copy_from_slice(&address);
        self.mask(&mut proof.address);
        proof.job = self.sign("job", &job(me));
        proof.mac = self.sign("proof", &[&proof.address[..], &proof.job].concat());
        Ok(proof)
    }

    /// The acceptor's second step: its verdict, and the dialer's address if that is a welcome.
    pub fn judge(&self, me: &Identity, proof: &Proof) -> Result<(Reply, Option<Address>), Refusal> {
        self.verify("proof", &[&proof.address[..], &proof.job].concat(), &proof.mac)?;
        if self.verify("job", &job(me), &proof.job).is_err() {
            return Ok((self.reply(OTHER_JOB), None));
        }
        let mut address = proof.address;
        self.mask(&mut address);
        let address = Address::from_bytes(&address).map_err(|_| Refusal::Foreign)?;
        Ok((self.reply(WELCOME), Some(address)))
    }

    /// The dialer's last step.
    pub fn conclude(&self, verdict: &Reply) -> Result<(), Refusal> {
        self.expect(WELCOME, verdict)
    }

    /// A secret of this handshake's two sides, once both nonces are known.
    pub fn session_key(&self) -> [u8; 8] {
        self.sign("session", &[])
    }

    fn reply(&self, code: u8) -> Reply {
        let mac = self.sign("reply", &[code]);
        Reply { preamble: PREAMBLE, code, data: self.acceptor_nonce, mac }
    }

    fn expect(&self, code: u8, reply: &Reply) -> Result<(), Refusal> {
        match reply.code {
            AGAIN => Err(Refusal::Again),
            FULL => Err(Refusal::Full),
            OUT_OF_FILES => Err(Refusal::OutOfFiles(u128::from_le_bytes(reply.data) as u64)),
            OTHER_JOB => self.verify("reply", &[OTHER_JOB], &reply.mac).and(Err(Refusal::OtherJob)),
            _ => self.verify("reply", &[code], &reply.mac),
        }
    }

    /// Hides or reveals the dialer's address, which holds the dialer's own token.
    fn mask(&self, bytes: &mut [u8]) {
        for (index, block) in bytes.chunks_mut(32).enumerate() {
            let pad: [u8; 32] = self.sign("mask", bytes_of(&(index as u32)));
            block.iter_mut().zip(pad).for_each(|(byte, pad)| *byte ^= pad);
        }
    }

    fn parts<'a>(&'a self, purpose: &'a str, data: &'a [u8]) -> [&'a [u8]; 6] {
        let Self { acceptor, dialer_nonce, acceptor_nonce, .. } = self;
        [&PREAMBLE, purpose.as_bytes(), acceptor, dialer_nonce, acceptor_nonce, data]
    }

    fn sign<const N: usize>(&self, purpose: &str, data: &[u8]) -> [u8; N] {
        mac::sign(&self.token, &self.parts(purpose, data))
    }

    fn verify(&self, purpose: &str, data: &[u8], mac: &Mac) -> Result<(), Refusal> {
        let good = mac::verify(&self.token, &self.parts(purpose, data), mac);
        if good { Ok(()) } else { Err(Refusal::WrongEndpoint) }
    }
}

/// The job key, such that an empty one differs from none.
fn job(me: &Identity) -> Vec<u8> {
    me.job_key.as_ref().map_or_else(Vec::new, |key| [&[1], &key[..]].concat())
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of_mut;

    use super::*;

    fn identity() -> Identity {
        Identity { address: Address::random().unwrap(), job_key: Some(b"the job's key".into()) }
    }

    #[test]
    fn admits_without_sending_a_secret_and_only_once() {
        let (dialer, acceptor) = (identity(), identity());
        let (mut ours, hello) = Handshake::hello(&acceptor.address, [1; 16]);
        let (theirs, challenge) = Handshake::challenge(&acceptor, &hello, [2; 16]).unwrap();
        let proof = ours.prove(&dialer, &challenge).unwrap();
        let (verdict, admitted) = theirs.judge(&acceptor, &proof).unwrap();
        assert_eq!(admitted.as_ref(), Some(&dialer.address));
        assert_eq!(ours.conclude(&verdict), Ok(()));

        let wire = [bytes_of(&hello), bytes_of(&challenge), bytes_of(&proof), bytes_of(&verdict)];
        for secret in [&dialer.address.token()[..], acceptor.address.token(), b"the job's key"] {
            assert!(!wire.concat().windows(secret.len()).any(|window| window == secret));
        }

        let (replayed, _) = Handshake::challenge(&acceptor, &hello, [3; 16]).unwrap();
        assert!(replayed.judge(&acceptor, &proof).is_err());
        let (mut later, _) = Handshake::hello(&acceptor.address, [4; 16]);
        assert!(later.prove(&dialer, &challenge).is_err());
        assert!(ours.conclude(&challenge).is_err());

        for at in (0..size_of::<Proof>()).step_by(15) {
            let mut altered = proof;
            bytes_of_mut(&mut altered)[at] ^= 1;
            assert!(theirs.judge(&acceptor, &altered).is_err());
        }
    }

    #[test]
    fn servers_that_share_a_secret_are_told_apart() {
        let [wanted, reached] =
            Address::range("10.0.0.1", 2, 1, 1, b"s").unwrap().try_into().unwrap();
        let (_, hello) = Handshake::hello(&wanted, [1; 16]);
        let reached = Identity { address: reached, job_key: None };
        let refusal = Handshake::challenge(&reached, &hello, [2; 16]).err();
        assert_eq!(refusal, Some(Refusal::WrongEndpoint));
    }
}
