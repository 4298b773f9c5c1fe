//! Tags and their formats.

use crate::error::{Error, Result};

/// How a tag is laid out and matched. Formats never match each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Format {
    /// 64 bits, any of which a receive may ignore.
    #[default]
    Bits,
    /// A 32-bit MPI tag and an 8-bit payload id; a receive may ignore either field whole.
    Mpi,
    /// One 64-bit payload id, matched exactly and from a named source.
    Ccl,
    /// No tag: messages match in order.
    Untagged,
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [Self::Bits, Self::Mpi, Self::Ccl, Self::Untagged];

    /// The bits that a tag of this format may use.
    pub(crate) const fn mask(self) -> u64 {
        match self {
            Self::Bits | Self::Ccl => u64::MAX,
            Self::Mpi => Tag::MPI_TAG_FIELD | Tag::MPI_PAYLOAD_FIELD,
            Self::Untagged => 0,
        }
    }
}

/// A tag value with its format.
///
/// ```
/// use tagwire::Tag;
/// assert_eq!(Tag::mpi(-7).value(), 0x1_FFFF_FFF9);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    pub(crate) format: Format,
    pub(crate) value: u64,
}

impl Tag {
    /// The tag of untagged messages.
    pub const UNTAGGED: Self = Self { format: Format::Untagged, value: 0 };
    /// The ignore mask for the tag field of the MPI format.
    pub const MPI_TAG_FIELD: u64 = 0xFFFF_FFFF;
    /// The ignore mask for the payload id field of the MPI format.
    pub const MPI_PAYLOAD_FIELD: u64 = 0xFF << 32;

    /// A tag from its raw value.
    ///
    /// # Errors
    /// `Invalid` if `value` has bits outside the format's fields.
    pub fn new(format: Format, value: u64) -> Result<Self> {
        if value & !format.mask() != 0 {
            return Err(Error::invalid(format!(
                "tag {value:#x} has bits outside the {format:?} format's {:#x}",
                format.mask()
            )));
        }
        Ok(Self { format, value })
    }

    /// A tag in the Bits format.
    pub const fn bits(value: u64) -> Self {
        Self { format: Format::Bits, value }
    }

    /// A tag in the MPI format. Negative tags, which MPI libraries use for collectives, get
    /// payload id 1, so that a wildcard on payload id 0 never takes them.
    pub const fn mpi(tag: i32) -> Self {
        Self { format: Format::Mpi, value: ((tag < 0) as u64) << 32 | tag as u32 as u64 }
    }

    /// A tag in the CCL format.
    pub const fn ccl(payload_id: u64) -> Self {
        Self { format: Format::Ccl, value: payload_id }
    }

    /// The tag's format.
    pub const fn format(self) -> Format {
        self.format
    }

    /// The raw value.
    pub const fn value(self) -> u64 {
        self.value
    }

    /// The tag field of an MPI-format tag.
    pub const fn mpi_tag(self) -> i32 {
        self.value as i32
    }
}
