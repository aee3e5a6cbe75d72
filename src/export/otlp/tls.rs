//! Certificates, checked at set-up so that a bad one is an error there and not at the first export.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

use crate::{Error, ErrorKind, Result};

/// The content of a PEM file, and the setting that named it.
#[derive(Clone)]
pub(crate) struct Pem {
    pub setting: String,
    pub path: String,
    pub bytes: Vec<u8>,
}

impl Pem {
    fn bad(&self, problem: impl std::fmt::Display) -> Error {
        Error::setting(&self.setting, &self.path, problem)
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.bytes).collect();
        let all = all.ok().filter(|it| !it.is_empty());
        all.ok_or_else(|| self.bad("the file holds no PEM certificate"))
    }
}

#[derive(Clone)]
pub(crate) struct Tls {
    pub(super) config: ClientConfig,
    #[cfg(feature = "grpc")]
    pub(super) grpc: tonic::transport::ClientTlsConfig,
}

impl Tls {
    /// Trusts `authority`, or else the system's roots. `identity` is a certificate and its key.
    pub fn new(authority: Option<Pem>, identity: Option<(Pem, Pem)>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        if let Some(file) = authority {
            for certificate in file.certificates()? {
                roots.add(certificate).map_err(|error| file.bad(error))?;
            }
        } else if roots
            .add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            .0
            == 0
        {
            let message = "the system has no root certificates; install them, or set \
                           OTEL_EXPORTER_OTLP_CERTIFICATE";
            return Err(Error::new(ErrorKind::Config, message));
        }

        #[cfg(feature = "grpc")]
        let grpc = {
            use tonic::transport::{ClientTlsConfig, Identity};
            let grpc = ClientTlsConfig::new().trust_anchors(roots.roots.clone());
            match &identity {
                Some((chain, key)) => grpc.identity(Identity::from_pem(&chain.bytes, &key.bytes)),
                None => grpc,
            }
        };

        let config = client(roots)?;
        let config = match identity {
            None => config.with_no_client_auth(),
            Some((chain, key)) => {
                let parsed = PrivateKeyDer::from_pem_slice(&key.bytes);
                let parsed = parsed.map_err(|_| key.bad("the file holds no PEM private key"))?;
                let config = config.with_client_auth_cert(chain.certificates()?, parsed);
                config.map_err(|error| key.bad(error))?
            }
        };
        Ok(Self {
            config,
            #[cfg(feature = "grpc")]
            grpc,
        })
    }
}

/// A configuration that trusts nobody, for a clear-text client: reqwest wants one regardless.
pub(super) fn unused() -> Result<ClientConfig, String> {
    let config = client(RootCertStore::empty()).map_err(|error| error.to_string())?;
    Ok(config.with_no_client_auth())
}

fn client(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    // The provider is named, since the process's default depends on other crates' features.

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(ErrorKind::Config, format!("cannot set up TLS: {error}")))?;
    Ok(config.with_root_certificates(roots))
}
