//! Certificates, checked at set-up so that a bad one is an error there and not at the first export.

#![allow(
    deprecated,
    reason = "rustls discourages ring, which the program has chosen"
)]

use std::sync::Arc;

use tokio_rustls::TlsConnector;
// The provider is named, since the process's default depends on other crates' features.
#[cfg(feature = "tls")]
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
#[cfg(not(feature = "tls"))]
use tokio_rustls::rustls::crypto::ring::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::connect::Stream;
use super::{BoxError, Pem};
use crate::{Error, ErrorKind, Result};

impl Pem {
    fn bad(&self, problem: impl std::fmt::Display) -> Error {
        Error::setting(&self.setting, &self.path, problem)
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.bytes).collect();
        let all = all.ok().filter(|all| !all.is_empty());
        all.ok_or_else(|| self.bad("the file holds no PEM certificate"))
    }
}

#[derive(Clone)]
pub(crate) struct Tls(ClientConfig);

impl Tls {
    pub const IS_BUILT: bool = true;

    /// Trusts `authority`, or else the system's roots. `identity` is a certificate and its key.
    pub fn new(authority: Option<Pem>, identity: Option<(Pem, Pem)>) -> Result<Self> {
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::new(ErrorKind::Config, format!("cannot set up TLS: {error}")))?
            .with_root_certificates(roots(authority)?);
        let Some((chain, key)) = identity else {
            return Ok(Self(config.with_no_client_auth()));
        };
        let parsed = PrivateKeyDer::from_pem_slice(&key.bytes);
        let parsed = parsed.map_err(|_| key.bad("the file holds no PEM private key"))?;
        let config = config.with_client_auth_cert(chain.certificates()?, parsed);
        config.map(Self).map_err(|error| key.bad(error))
    }

    pub(super) async fn handshake(
        &self,
        stream: Stream,
        host: &str,
        protocol: &[u8],
    ) -> Result<Stream, BoxError> {
        let mut config = self.0.clone();
        config.alpn_protocols = vec![protocol.to_vec()];
        let name = ServerName::try_from(host.to_owned())?;
        let connector = TlsConnector::from(Arc::new(config));
        match connector.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(format!("TLS failed: {error}{}", advice(&error)).into()),
        }
    }
}

fn advice(error: &std::io::Error) -> &'static str {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) | None => {
            "; if the server takes clear text, begin its address with http://"
        }
        Some(_) => "",
    }
}

fn roots(authority: Option<Pem>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match authority {
        Some(file) => {
            for certificate in file.certificates()? {
                roots.add(certificate).map_err(|error| file.bad(error))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    if roots.is_empty() {
        let message = "the system has no root certificates; install them, or set \
                       OTEL_EXPORTER_OTLP_CERTIFICATE";
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(roots)
}
