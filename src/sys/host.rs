//! What the resource says about this machine.

use std::net::Ipv4Addr;

#[cfg(unix)]
pub(crate) fn name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the pointer and the length describe `name`.
    let failed = unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) } != 0;
    let name = std::ffi::CStr::from_bytes_until_nul(&name)
        .ok()
        .filter(|_| !failed)?;
    Some(name.to_string_lossy().into_owned())
}

#[cfg(not(unix))]
pub(crate) fn name() -> Option<String> {
    std::env::var("COMPUTERNAME").ok()
}

/// The first IPv4 address of an interface, and a loopback one only if there is no other. Nothing
/// is sent or looked up.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
pub(crate) fn address() -> Option<Ipv4Addr> {
    let mut list = std::ptr::null_mut();
    // SAFETY: on success `list` heads a linked list, which is valid until it is freed, and in which
    // an address of the family `AF_INET` is a `sockaddr_in`.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        let found = std::iter::successors(list.as_ref(), |it| it.ifa_next.as_ref())
            .map(|interface| interface.ifa_addr)
            .filter(|it| !it.is_null() && i32::from((**it).sa_family) == libc::AF_INET)
            .map(|it| it.cast::<libc::sockaddr_in>().read_unaligned().sin_addr)
            .map(|it| Ipv4Addr::from(u32::from_be(it.s_addr)))
            .min_by_key(Ipv4Addr::is_loopback);
        libc::freeifaddrs(list);
        found
    }
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub(crate) fn address() -> Option<Ipv4Addr> {
    None
}
