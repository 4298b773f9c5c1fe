//! The choice of network interfaces.

use std::net::IpAddr;

use ipnet::IpNet;

use super::parse;

/// The value of `TAGWIRE_IFACE`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct InterfaceFilter {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Name(String),
    Prefix(String),
    Subnet(IpNet),
}

impl InterfaceFilter {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text == "all" {
            return Some(Self::default());
        }
        let patterns = |list: &str| parse::items(list).map(Pattern::parse).collect::<Option<_>>();
        let (included, excluded) = text.split_once('^').unwrap_or((text, ""));
        let filter = Self {
            included: patterns(included)?,
            excluded: patterns(&excluded.replace('^', ","))?,
        };
        filter.is_set().then_some(filter)
    }

    pub fn is_set(&self) -> bool {
        !(self.included.is_empty() && self.excluded.is_empty())
    }

    /// Whether the address `ip` of the interface `name` may be used.
    pub fn allows(&self, name: &str, ip: IpAddr) -> bool {
        let name = name.to_lowercase();
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Name(whole) => name == *whole,
            Pattern::Prefix(start) => name.starts_with(start),
            Pattern::Subnet(subnet) => subnet.contains(&ip),
        };
        (self.included.is_empty() || self.included.iter().any(matches))
            && !self.excluded.iter().any(matches)
    }
}

impl Pattern {
    fn parse(item: &str) -> Option<Self> {
        if let Ok(subnet) = item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Subnet(subnet));
        }
        let mistyped_address = item.contains('/')
            || item.contains("::")
            || item.chars().all(|c| c.is_ascii_digit() || ".*".contains(c));
        let name = item.strip_suffix('*').unwrap_or(item);
        if mistyped_address || name.contains('*') {
            return None;
        }
        Some(if name == item { Self::Name(name.into()) } else { Self::Prefix(name.into()) })
    }
}
