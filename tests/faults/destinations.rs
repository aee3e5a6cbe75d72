//! The ways to reach a collector, and settings that must not get in the way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use crate::program::{ONE_SPAN, run};
use crate::support::{Collector, PROTOCOLS};
use crate::{PROTOCOL_NAMES, export};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";

#[test]
fn spans_arrive_over_a_unix_socket() {
    let (folder, collector) = (tempfile::tempdir().unwrap(), Collector::start());
    let path = folder.path().join("otel.sock");
    collector.listen_at(&path);
    for &protocol in PROTOCOLS {
        for (name, scheme) in [("ENDPOINT", "unix://"), ("TRACES_ENDPOINT", "unix:")] {
            let endpoint = format!("{scheme}{}", path.display());
            let builder = tenzr::TenzrLayer::builder().ignore_environment();
            let builder = builder.variable(&format!("OTEL_EXPORTER_OTLP_{name}"), endpoint);
            export(builder.otlp_protocol(protocol), 1)
                .shutdown()
                .unwrap();
            let path = collector.requests().pop().unwrap().path;
            assert!(path == "/v1/traces" || path.ends_with("TraceService/Export"));
        }
    }
    assert_eq!(collector.spans().len(), 2 * PROTOCOLS.len());
}

#[test]
fn a_unix_socket_that_is_missing_or_misnamed_is_named_in_the_error() {
    let folder = tempfile::tempdir().unwrap();
    let missing = format!("unix://{}/otel.sock", folder.path().display());
    let lines = run(ONE_SPAN, &[(ENDPOINT, &missing)]);
    let last = lines.last().unwrap();
    assert!(
        last.contains(&format!("{missing}: cannot connect")),
        "{last}"
    );
    for bad in ["unix://otel.sock", "unix://", &(missing + &"x".repeat(200))] {
        let builder = tenzr::TenzrLayer::builder().ignore_environment();
        let error = builder.otlp_endpoint(bad).build().unwrap_err().to_string();
        assert!(error.starts_with("otlp_endpoint=\"unix://"), "{error}");
    }
}

#[test]
fn units_and_quotes_are_taken_as_the_user_meant_them() {
    for protocol in PROTOCOL_NAMES {
        let collector = Collector::start();
        let variables = [
            (ENDPOINT, &*format!("\"{}\"", collector.url())),
            (PROTOCOL, &format!("'{protocol}'")),
            (
                "OTEL_EXPORTER_OTLP_HEADERS",
                "\"authorization=Bearer x,a='b'\"",
            ),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ];
        assert_eq!(run(ONE_SPAN, &variables), [""; 0]);
        let request = &collector.requests()[0];
        assert_eq!(
            [request.header("authorization"), request.header("a")],
            ["Bearer x", "b"]
        );
        assert_eq!(request.path.ends_with("/Export"), *protocol == "grpc");
    }
}

#[test]
fn a_bad_setting_other_than_the_destination_gets_one_line_and_stops_no_export() {
    for protocol in PROTOCOL_NAMES {
        for (name, value) in [
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "zip"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "soon"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "a=1,nonsense"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "thrift"),
            ("OTEL_TRACES_EXPORTER", "zipkin,otlp"),
        ] {
            let collector = Collector::start();
            let variables = [
                (ENDPOINT, &*collector.url()),
                (PROTOCOL, protocol),
                (name, value),
            ];
            let lines = run(ONE_SPAN, &variables);
            assert!(lines.len() == 1 && lines[0].contains(name), "{lines:?}");
            assert_eq!(collector.spans().len(), 1, "{name}={value}");
        }
    }
}

#[test]
fn a_compression_that_tenzr_lacks_is_no_error_to_the_builder() {
    let collector = Collector::start();
    let builder = collector
        .builder()
        .variable("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd");
    assert_eq!(export(builder, 1).stats().delivered(), 1);
}

#[test]
fn a_user_and_a_password_in_the_url_become_a_header() {
    for &protocol in PROTOCOLS {
        let collector = Collector::start();
        let url = collector.url().replace("://", "://me:p%40ss@");
        drop(export(
            collector
                .builder()
                .otlp_endpoint(url)
                .otlp_protocol(protocol),
            1,
        ));
        assert_eq!(
            collector.requests()[0].header("authorization"),
            "Basic bWU6cEBzcw=="
        );
    }
}

#[test]
fn a_port_of_another_protocol_is_pointed_out() {
    let (settings_frame, refusal) = (b"\0\0\0\x04\0\0\0\0\0", b"HTTP/1.1 400 Bad Request\r\n\r\n");
    for (scheme, protocol, answer, advice) in [
        (
            "http",
            "http/protobuf",
            &settings_frame[..],
            "may be for gRPC",
        ),
        #[cfg(feature = "grpc")]
        ("http", "grpc", refusal, "is not for gRPC"),
        #[cfg(any(feature = "tls", feature = "tls-ring"))]
        (
            "https",
            "http/protobuf",
            refusal,
            "begin its address with http://",
        ),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                // Past HTTP/2's preface and settings, so that the request is under way.
                let _ = client.read_exact(&mut [0; 100]);
                let _ = client.write_all(answer);
                let _ = std::io::copy(&mut client, &mut std::io::sink());
            }
        });
        let lines = run(ONE_SPAN, &[(ENDPOINT, &url), (PROTOCOL, protocol)]);
        assert!(lines.last().unwrap().contains(advice), "{lines:?}");
    }
}

/// A proxy that takes everything to `collector`. Returns its URL, with a password, and the head of
/// each connection's first request.
fn proxy(collector: &Collector) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:pw@{}", listener.local_addr().unwrap());
    let (port, (heard, heads)) = (collector.port(), channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut from_client = BufReader::new(client.try_clone().unwrap());
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let mut head = String::new();
            while from_client.read_line(&mut head).unwrap() > 2 {}
            heard.send(head.clone()).unwrap();
            match head.starts_with("CONNECT") {
                true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap(),
                false => server.write_all(head.as_bytes()).unwrap(),
            }
            let mut from_server = server.try_clone().unwrap();
            std::thread::spawn(move || std::io::copy(&mut from_client, &mut server));
            std::thread::spawn(move || std::io::copy(&mut from_server, &mut client));
        }
    });
    (url, heads)
}

/// Reaches this machine's own collector, though it is not a loopback address.
const NOT_LOOPBACK: &str = "0.0.0.0";

#[test]
fn a_proxy_serves_http_but_not_loopback_grpc_or_an_exempt_host() {
    for (host, protocol, exempt, is_proxied) in [
        (NOT_LOOPBACK, "http/protobuf", "", true),
        (NOT_LOOPBACK, "http/protobuf", NOT_LOOPBACK, false),
        ("127.0.0.1", "http/protobuf", "", false),
        #[cfg(feature = "grpc")]
        (NOT_LOOPBACK, "grpc", "", false),
    ] {
        let collector = Collector::start();
        let (proxy, heads) = proxy(&collector);
        let url = format!("http://{host}:{}", collector.port());
        let variables = [
            (ENDPOINT, &*url),
            (PROTOCOL, protocol),
            ("HTTP_PROXY", &proxy),
            ("NO_PROXY", exempt),
        ];
        assert_eq!(run(ONE_SPAN, &variables), [""; 0]);
        assert_eq!(collector.spans().len(), 1);
        let head = heads.try_recv();
        assert_eq!(head.is_ok(), is_proxied, "{url} over {protocol}");
        if let Ok(head) = head {
            assert!(
                head.starts_with(&format!("POST {url}/v1/traces ")),
                "{head}"
            );
            assert!(
                head.contains("proxy-authorization: Basic bWU6cHc="),
                "{head}"
            );
        }
    }
}

#[cfg(any(feature = "tls", feature = "tls-ring"))]
#[test]
fn https_goes_through_a_proxy_in_a_tunnel() {
    use tokio_rustls::rustls::{ServerConfig, crypto::aws_lc_rs::default_provider};
    let own = rcgen::generate_simple_self_signed([NOT_LOOPBACK.into()]).unwrap();
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, own.cert.pem()).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.into()], key);
    let collector = Collector::start_tls(config.unwrap());
    let (proxy, heads) = proxy(&collector);
    let target = format!("{NOT_LOOPBACK}:{}", collector.port());
    let variables = [
        (ENDPOINT, &*format!("https://{target}")),
        ("HTTPS_PROXY", &proxy),
        (
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            authority.path().to_str().unwrap(),
        ),
    ];
    assert_eq!(run(ONE_SPAN, &variables), [""; 0]);
    let head = heads.try_recv().unwrap();
    assert!(head.starts_with(&format!("CONNECT {target} ")), "{head}");
    assert!(
        head.contains("proxy-authorization: Basic bWU6cHc="),
        "{head}"
    );
    assert_eq!(collector.requests()[0].header("proxy-authorization"), "");
}
