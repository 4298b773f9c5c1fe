//! Any bytes or text as an address. One that is accepted must survive being passed on.

use arbitrary::Arbitrary;

use super::Address;

#[derive(Arbitrary)]
pub enum Script<'a> {
    Bytes(&'a [u8]),
    /// What follows a sound fixed part.
    Sections(&'a [u8]),
    Text(&'a str),
    Encoded(&'a str),
}

impl Script<'_> {
    pub fn play(self) {
        let address = match self {
            Self::Bytes(bytes) => Address::from_bytes(bytes),
            Self::Sections(sections) => {
                let fixed = &Address::new(1, [2; 16]).to_bytes()[..25];
                Address::from_bytes(&[fixed, &[sections.len() as u8], sections].concat())
            }
            Self::Text(text) => text.parse(),
            Self::Encoded(text) => format!("tagwire:{text}").parse(),
        };
        let Ok(address) = address else { return };
        assert!(format!("{address:?}").starts_with("endpoint"));
        assert!(Address::from_bytes(&address.to_bytes()).unwrap() == address);
        assert!(address.to_string().parse::<Address>().unwrap() == address);
        if let Ok(field) = address.to_field::<64>() {
            assert_eq!(Address::from_bytes(&field).unwrap().id(), address.id());
        }
    }
}
