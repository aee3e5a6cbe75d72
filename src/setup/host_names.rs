//! Telling, by its spelling alone, a name on the internet from a local or a cluster's one.

use std::net::Ipv4Addr;

/// Last labels that are reserved for private networks, or that clusters and routers use.
const PRIVATE_ENDINGS: [&str; 13] = [
    "arpa",
    "cluster",
    "consul",
    "corp",
    "default",
    "docker",
    "home",
    "internal",
    "lan",
    "local",
    "localdomain",
    "localhost",
    "svc",
];

/// The common top-level domains, besides those of countries.
const PUBLIC_ENDINGS: [&str; 16] = [
    "app", "biz", "cloud", "com", "dev", "edu", "gov", "info", "int", "mil", "net", "online",
    "org", "site", "tech", "xyz",
];

/// Whether `host` is a name with a dot in it, and not one for this machine.
pub(super) fn is_qualified(host: &str) -> bool {
    let is_address = host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok();
    !is_address && host.contains('.') && !host.ends_with(".localhost")
}

/// A name of three labels or more is public unless it ends like a private one: a wrong guess then
/// fails loudly, and sends no secret in clear text.
pub(super) fn is_public(host: &str) -> bool {
    let labels = Vec::from_iter(host.trim_end_matches('.').split('.'));
    match labels[..] {
        _ if !is_qualified(host) => false,
        // Kubernetes' `service.namespace`, unless it ends like a registered domain.
        [_, last] => last.len() == 2 || PUBLIC_ENDINGS.contains(&last),
        [_, .., last] => !PRIVATE_ENDINGS.contains(&last),
        _ => false,
    }
}
