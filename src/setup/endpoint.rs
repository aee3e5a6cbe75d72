//! The `OTEL_EXPORTER_OTLP_*` settings of one signal.
//!
//! Only an address or a certificate that cannot be used is an error here. Any other bad setting is
//! noted among the problems, and done without.

use std::path::PathBuf;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::host_names;
use super::problems::Problems;
use super::vars::Vars;
use crate::export::net::{Address, Pem, Tls, Url, shown};
use crate::export::otlp::{Endpoint, Protocol, Signal};
use crate::sys::env::Var;
use crate::{Error, ErrorKind, Result};

const HTTP_PORT: u16 = 4318;
const GRPC_PORT: u16 = 4317;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const EXPECTED_URL: &str = "expected a URL like http://localhost:4318";
const USES_DEFAULT: &str = "the default is used";
/// Far more than a server takes, and far fewer than make a `HeaderMap` panic.
const MAX_HEADERS: usize = 1000;

/// What the endpoint's text stands for.
struct Place {
    url: Url,
    secure: bool,
    socket: Option<PathBuf>,
}

pub(super) struct EndpointReader<'a> {
    pub vars: &'a Vars,
    pub signal: Signal,
    /// From `Builder::otlp_header`.
    pub headers: &'a [(String, String)],
    pub problems: &'a mut Problems,
}

impl EndpointReader<'_> {
    fn get(&self, option: &str) -> Option<Var> {
        self.vars.otlp_option(self.signal, option)
    }

    pub fn read(mut self) -> Result<Endpoint> {
        let chosen = self.get("PROTOCOL").and_then(|var| {
            let protocol = var.choice(&var.value, &Protocol::NAMES);
            Some((self.problems.check(protocol, USES_DEFAULT)?, var))
        });
        let text = self.get("ENDPOINT").unwrap_or_else(|| Var {
            key: String::new(),
            source: "the default endpoint".into(),
            value: "localhost".into(),
        });
        let bad = |problem: &str| Error::setting(&text.source, &shown(&text.value), problem);
        let protocol = chosen.as_ref().map(|(protocol, _)| *protocol);
        let place = self.place(&text.value, protocol);
        let mut place = place.map_err(|problem| bad(&problem))?;

        let protocol = protocol.unwrap_or(match place.url.port {
            Some(GRPC_PORT) => Protocol::Grpc,
            _ => Protocol::HttpProtobuf,
        });
        if protocol == Protocol::Grpc && !cfg!(feature = "grpc") {
            let problem =
                "this means gRPC, which needs tenzr's `grpc` feature; HTTP is on port 4318";
            return Err(chosen.map_or_else(|| bad(problem), |(_, var)| var.bad(problem)));
        }
        if place.secure && !Tls::IS_BUILT {
            return Err(bad("https needs tenzr's `tls` feature"));
        }
        // A signal's own variable is used as it stands. The general one is a base.
        let is_base = place.socket.is_some() || !text.key.contains(self.signal.variable_infix());
        complete_path(&mut place.url, self.signal, protocol, is_base);
        let uri = place.url.to_uri(place.secure);
        let address = Address {
            uri: uri.map_err(|problem| bad(&problem))?,
            socket: place.socket,
            tls: place.secure.then(|| self.tls()).transpose()?,
        };
        Ok(Endpoint {
            signal: self.signal,
            address,
            protocol,
            headers: self.header_map(place.url.credentials),
            timeout: self.timeout(),
            gzip: self.gzip(),
        })
    }

    fn place(&mut self, text: &str, protocol: Option<Protocol>) -> Result<Place, String> {
        let parse = |text| Url::parse(text).map_err(|error| format!("{error}; {EXPECTED_URL}"));
        let (scheme, rest) = text.split_once(":/").unwrap_or(("", text));
        let (url, secure, socket) = match (&*scheme.to_ascii_lowercase(), rest.strip_prefix('/')) {
            ("http", Some(rest)) => (parse(rest)?, false, None),
            ("https", Some(rest)) => (parse(rest)?, true, None),
            ("unix", _) => (parse("localhost")?, false, Some(socket_path(rest)?)),
            ("", _)
                if !["http:", "https:", "http/", "https/"]
                    .iter()
                    .any(|typo| text.starts_with(typo)) =>
            {
                let mut url = parse(text)?;
                let secure = self.implies_tls(&url);
                if url.port.is_none() && !(secure && host_names::is_qualified(&url.host)) {
                    let is_grpc = protocol == Some(Protocol::Grpc);
                    url.port = Some(if is_grpc { GRPC_PORT } else { HTTP_PORT });
                }
                (url, secure, None)
            }
            ("" | "http" | "https", _) => return Err(EXPECTED_URL.into()),
            _ => return Err("the scheme must be http, https or unix, for gRPC too".into()),
        };
        Ok(Place {
            url,
            secure,
            socket,
        })
    }

    /// For an address with no scheme.
    fn implies_tls(&mut self, url: &Url) -> bool {
        if let Some(insecure) = self.get("INSECURE") {
            return self.problems.check(insecure.flag(), "TLS is used") != Some(true);
        }
        let has_certificate = self.get("CERTIFICATE").or(self.get("CLIENT_CERTIFICATE"));
        match url.port {
            _ if has_certificate.is_some() => true,
            None => host_names::is_qualified(&url.host),
            Some(443) => true,
            Some(80) => false,
            Some(_) => host_names::is_public(&url.host),
        }
    }

    fn timeout(&mut self) -> Option<Duration> {
        let timeout = self.get("TIMEOUT").map(|var| var.millis());
        let timeout = timeout.and_then(|timeout| self.problems.check(timeout, USES_DEFAULT));
        Some(timeout.unwrap_or(DEFAULT_TIMEOUT)).filter(|timeout| !timeout.is_zero())
    }

    fn gzip(&mut self) -> bool {
        let Some(var) = self.get("COMPRESSION") else {
            return false;
        };
        // Another SDK in the process, or the Collector, may have these.
        let others = ["zstd", "snappy", "deflate", "zlib", "lz4"];
        if others.contains(&&*var.value.to_ascii_lowercase()) {
            self.problems.lacks(&var.source, &var.value);
            return false;
        }
        let gzip = var.choice(&var.value, &[("gzip", true), ("none", false)]);
        self.problems.check(gzip, USES_DEFAULT).unwrap_or(false)
    }

    /// Later sources win: the URL's credentials, the environment, then code.
    fn header_map(&mut self, credentials: Option<HeaderValue>) -> HeaderMap {
        let mut all = Vec::new();
        if let Some(list) = self.get("HEADERS") {
            all.extend(list.pairs().enumerate().map(|(index, pair)| {
                pair.and_then(|(name, value)| header(&list.source, index, name, &value))
            }));
        }
        let in_code = self.headers.iter().enumerate();
        all.extend(
            in_code
                .map(|(index, (name, value))| header("otlp_header", index, name, value.as_bytes())),
        );
        if all.len() > MAX_HEADERS {
            all.truncate(MAX_HEADERS);
            let message = format!("there are more than {MAX_HEADERS} OTLP headers");
            let error = Err::<(), _>(Error::new(ErrorKind::Config, message));
            self.problems.check(error, "the rest are left out");
        }
        let mut headers = HeaderMap::from_iter(credentials.map(|value| (AUTHORIZATION, value)));
        for header in all {
            if let Some((name, value)) = self.problems.check(header, "that header is left out") {
                headers.insert(name, value);
            }
        }
        headers
    }

    fn tls(&self) -> Result<Tls> {
        let read = |file: Var| -> Result<Pem> {
            Ok(Pem {
                bytes: std::fs::read(&file.value)
                    .map_err(|error| file.bad(&error).caused_by(error))?,
                setting: file.source,
                path: file.value,
            })
        };
        let identity = match (self.get("CLIENT_CERTIFICATE"), self.get("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((read(certificate)?, read(key)?)),
            (Some(alone), None) => {
                return Err(alone.bad("OTEL_EXPORTER_OTLP_CLIENT_KEY must be set too"));
            }
            (None, Some(alone)) => {
                return Err(alone.bad("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE must be set too"));
            }
            (None, None) => None,
        };
        Tls::new(self.get("CERTIFICATE").map(read).transpose()?, identity)
    }
}

/// `rest` follows `unix:/`. gRPC's naming allows both `unix:///path` and `unix:/path`.
fn socket_path(rest: &str) -> Result<PathBuf, String> {
    let path = rest.strip_prefix("//").unwrap_or(rest);
    if path.is_empty() || path.starts_with('/') {
        return Err("expected an absolute path, as in unix:///run/otel.sock".into());
    }
    let path = PathBuf::from(format!("/{path}"));
    #[cfg(unix)]
    let checked = std::os::unix::net::SocketAddr::from_pathname(&path).map(drop);
    #[cfg(not(unix))]
    let checked = Err("tenzr has no Unix sockets on this system");
    checked.map(|()| path).map_err(|error| error.to_string())
}

fn complete_path(url: &mut Url, signal: Signal, protocol: Protocol, is_base: bool) {
    let trimmed = url.path.trim_end_matches('/');
    if protocol == Protocol::Grpc {
        url.replace_target(signal.grpc_path());
    } else if is_base {
        let base = trimmed.strip_suffix("/v1/traces").unwrap_or(trimmed);
        url.path = [base, signal.http_path()].concat();
    } else if trimmed.ends_with(signal.http_path()) {
        url.path = trimmed.to_owned();
    }
}

fn header(
    source: &str,
    index: usize,
    name: &str,
    value: &[u8],
) -> Result<(HeaderName, HeaderValue)> {
    let bad = |problem: String| Error::new(ErrorKind::Config, format!("{source}: {problem}"));
    // A bad name is not quoted: `Authorization: Bearer x==` puts the secret there.
    let no_name = |_| {
        bad(format!(
            "item {} does not start with a header name",
            index + 1
        ))
    };
    let name = HeaderName::try_from(name.trim()).map_err(no_name)?;
    let mut value = HeaderValue::from_bytes(value.trim_ascii())
        .map_err(|_| bad(format!("the value of {name} has a control character")))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// These only read settings. Nothing is looked up or contacted.
#[cfg(all(test, feature = "grpc", feature = "tls"))]
mod tests {
    use super::*;

    /// The URL that requests would go to, with `gRPC` in place of that protocol's long path.
    fn resolved(address: &str, options: &[(&str, &str)]) -> String {
        let mut vars = Vars::default();
        vars.ignore_environment = true;
        for (option, value) in [&[("ENDPOINT", address)], options].concat() {
            vars.set(&format!("OTEL_EXPORTER_OTLP_{option}"), option, value);
        }
        let reader = EndpointReader {
            vars: &vars,
            signal: Signal::Traces,
            headers: &[],
            problems: &mut Problems::default(),
        };
        let Address { uri, tls, .. } = reader.read().unwrap().address;
        assert_eq!(tls.is_some(), uri.scheme_str() == Some("https"));
        uri.to_string().replace(Signal::Traces.grpc_path(), " gRPC")
    }

    #[test]
    fn the_scheme_the_port_and_the_protocol_follow_from_the_address() {
        for (address, protocol, url) in [
            ("", "", "http://localhost:4318/v1/traces"),
            ("", "GRPC", "http://localhost:4317 gRPC"),
            ("collector:4317", "", "http://collector:4317 gRPC"),
            ("[::1]:4317", "http/protobuf", "http://[::1]:4317/v1/traces"),
            ("10.0.0.5", "", "http://10.0.0.5:4318/v1/traces"),
            ("otlp.example.com", "", "https://otlp.example.com/v1/traces"),
            ("collector:443", "grpc", "https://collector gRPC"),
            (
                "http://a:b@c/é x?k=v#f",
                "",
                "http://c/%C3%A9%20x/v1/traces?k=v",
            ),
        ] {
            assert_eq!(resolved(address, &[("PROTOCOL", protocol)]), url);
        }
    }

    #[test]
    fn with_no_scheme_a_public_name_gets_tls_and_a_local_one_does_not() {
        let public = [
            "otlp.example.com",
            "OTLP.example.com.",
            "example.org",
            "example.io",
        ];
        let local = [
            "localhost",
            "app.localhost",
            "collector",
            "collector.observability",
            "collector.observability.svc",
            "collector.observability.svc.cluster.local.",
            "host.docker.internal",
            "192.168.1.9",
            "[fd00::1]",
        ];
        for (hosts, scheme) in [(&public[..], "https"), (&local[..], "http")] {
            for host in hosts {
                let start = format!("{scheme}://{}", host.to_lowercase());
                let with_port = |port| resolved(&format!("{host}:{port}"), &[]);
                assert_eq!(with_port(4317), format!("{start}:4317 gRPC"));
                assert_eq!(with_port(4318), format!("{start}:4318/v1/traces"));
            }
        }
    }

    #[test]
    fn only_a_clear_true_in_insecure_turns_tls_off() {
        for (insecure, scheme) in [("TRUE", "http:"), ("false", "https:"), ("maybe", "https:")] {
            for address in ["otlp.example.com:4317", "collector:4317"] {
                let url = resolved(address, &[("INSECURE", insecure)]);
                assert!(url.starts_with(scheme), "{insecure}: {url}");
            }
        }
    }
}
