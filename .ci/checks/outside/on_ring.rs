//! Uses rustls with ring, leaving it to choose its provider, and exports to its own TLS server.
//! The argument is a path at which to keep the server's certificate.

#![allow(deprecated, reason = "rustls discourages ring")]

use std::error::Error;
use std::io::Read;
use std::net::TcpListener;

use rustls::{ClientConfig, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use tracing_subscriber::prelude::*;

fn main() -> Result<(), Box<dyn Error>> {
    // This panics if rustls is built with two providers.
    let _ = ClientConfig::builder().with_root_certificates(RootCertStore::empty());

    let path = std::env::args().nth(1).ok_or("expected a path")?;
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    std::fs::write(&path, own.cert.pem())?;
    let key = own.signing_key.serialize_der().try_into()?;
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![own.cert.into()], key)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;

    let (layer, _guard) = tenzr::TenzrLayer::builder()
        .ignore_environment()
        .otlp_endpoint(format!("https://{}", listener.local_addr()?))
        .variable("OTEL_EXPORTER_OTLP_CERTIFICATE", path)
        .diagnostics(|_| {})
        .build()?;
    tracing_subscriber::registry().with(layer).init();
    drop(tracing::info_span!("over TLS"));

    let connection = ServerConnection::new(config.into())?;
    let mut start = [0; 15];
    StreamOwned::new(connection, listener.accept()?.0).read_exact(&mut start)?;
    assert_eq!(&start, b"POST /v1/traces");
    drop(listener);
    Ok(())
}
