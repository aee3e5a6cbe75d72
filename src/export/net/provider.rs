//! Chooses the cryptography for TLS.
//!
//! rustls keeps one default provider for the process, which belongs to the program. tenzr uses it
//! when there is one, and never installs one.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::CryptoProvider;

pub(super) const NONE_FOR_THIS_PROCESSOR: &str = "the cryptography of tenzr's `tls` feature does \
    not run on this processor; turn on the feature `tls-aws-lc`, or `tls-ring` in a program that \
    uses ring, or install a default provider for rustls";

/// The program's provider, or else the one that tenzr's features name. The answer can change, since
/// rustls installs the program's provider only at its first use.
pub(super) fn current() -> Option<Arc<CryptoProvider>> {
    let installed = CryptoProvider::get_default().cloned();
    installed.or_else(|| built_in().map(Arc::new))
}

#[cfg(feature = "tls-aws-lc")]
fn built_in() -> Option<CryptoProvider> {
    Some(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider())
}

#[cfg(all(feature = "tls-ring", not(feature = "tls-aws-lc")))]
#[allow(
    deprecated,
    reason = "rustls discourages ring, which the program has chosen"
)]
fn built_in() -> Option<CryptoProvider> {
    Some(tokio_rustls::rustls::crypto::ring::default_provider())
}

/// graviola panics on a processor that lacks an instruction it needs. These are its README's lists,
/// and `bmi1`, which its own check adds.
#[cfg(not(any(feature = "tls-aws-lc", feature = "tls-ring")))]
fn built_in() -> Option<CryptoProvider> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let has_vectors = has!("ssse3") && has!("avx") && has!("avx2");
        let has_arithmetic = has!("adx") && has!("bmi1") && has!("bmi2");
        if has_vectors && has_arithmetic && has!("aes") && has!("pclmulqdq") {
            return Some(rustls_graviola::default_provider());
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        if has!("neon") && has!("aes") && has!("pmull") && has!("sha2") {
            return Some(rustls_graviola::default_provider());
        }
    }
    None
}
