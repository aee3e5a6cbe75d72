//! Takes the place of `host.rs` in a browser, which says nothing about its machine.

pub(crate) fn name() -> Option<String> {
    None
}

pub(crate) fn address() -> Option<std::net::Ipv4Addr> {
    None
}
