//! What the resource says about this machine.

use std::net::{IpAddr, Ipv4Addr};

pub(crate) fn name() -> Option<String> {
    let name = gethostname::gethostname();
    (!name.is_empty()).then(|| name.to_string_lossy().into_owned())
}

/// The first IPv4 address of an interface, and a loopback one only if there is no other. Nothing
/// is sent or looked up.
pub(crate) fn address() -> Option<Ipv4Addr> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    let addresses = interfaces
        .iter()
        .filter_map(|interface| match interface.ip() {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        });
    addresses.min_by_key(Ipv4Addr::is_loopback)
}
