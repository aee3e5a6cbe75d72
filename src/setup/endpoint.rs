//! The `OTEL_EXPORTER_OTLP_*` settings of one signal.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;

use super::vars::{Var, Vars};
use crate::export::otlp::{Endpoint, Protocol, shown};
use crate::{Error, ErrorKind, Result};

const HTTP_PORT: u16 = 4318;
const GRPC_PORT: u16 = 4317;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Signal<'a> {
    pub vars: &'a Vars,
    /// `TRACES` or `METRICS`.
    pub name: &'static str,
    /// From `Builder::otlp_header`.
    pub headers: &'a [(String, String)],
}

impl Signal<'_> {
    /// The signal's own variable, or else the general one.
    pub fn get(&self, option: &str) -> Option<Var> {
        let own = format!("OTEL_EXPORTER_OTLP_{}_{option}", self.name);
        self.vars
            .first(&[&own, &format!("OTEL_EXPORTER_OTLP_{option}")])
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let chosen = self.get("PROTOCOL");
        let protocol = chosen
            .as_ref()
            .map(|it| it.choice(&it.value, &Protocol::NAMES))
            .transpose()?;
        let address = self.get("ENDPOINT").unwrap_or_else(|| Var {
            key: String::new(),
            source: "the default endpoint".into(),
            value: "localhost".into(),
        });
        let bad = |problem: &str| Error::setting(&address.source, &shown(&address.value), problem);
        let mut url = self.url(&address.value, protocol, &bad)?;

        let path = format!("/v1/{}", self.name.to_lowercase());
        let grpc_like = url.port() == Some(GRPC_PORT);
        let protocol = protocol.unwrap_or(if grpc_like {
            Protocol::Grpc
        } else {
            Protocol::HttpProtobuf
        });
        if protocol == Protocol::Grpc && !cfg!(feature = "grpc") {
            let problem =
                "this means gRPC, which needs tenzr's `grpc` feature; HTTP is on port 4318";
            return Err(chosen.map_or_else(|| bad(problem), |it| it.bad(problem)));
        }
        // A signal's own variable is used as it stands. The general one is a base.
        if protocol != Protocol::Grpc && !address.key.contains(self.name) {
            let base = url.path().trim_end_matches('/');
            url.set_path(&format!(
                "{}{path}",
                base.strip_suffix("/v1/traces").unwrap_or(base)
            ));
        } else if url.path().ends_with(&format!("{path}/")) {
            let trimmed = url.path().trim_end_matches('/').to_owned();
            url.set_path(&trimmed);
        }

        let secure = url.scheme() == "https";
        if secure && !cfg!(feature = "tls") {
            return Err(bad("https needs tenzr's `tls` feature"));
        }
        let timeout = self.get("TIMEOUT").map(|it| it.millis()).transpose()?;
        let compression = [("gzip", true), ("none", false)];
        let gzip = self
            .get("COMPRESSION")
            .map(|it| it.choice(&it.value, &compression));
        Ok(Endpoint {
            protocol,
            headers: self.header_map()?,
            timeout: Some(timeout.unwrap_or(DEFAULT_TIMEOUT)).filter(|it| !it.is_zero()),
            gzip: gzip.transpose()?.unwrap_or(false),
            #[cfg(feature = "tls")]
            tls: secure.then(|| self.tls()).transpose()?,
            url,
        })
    }

    fn url(
        &self,
        address: &str,
        protocol: Option<Protocol>,
        bad: &dyn Fn(&str) -> Error,
    ) -> Result<Url> {
        let parse = |text: &str| {
            let url = Url::parse(text);
            url.map_err(|error| {
                bad(&format!(
                    "{error}; expected a URL like http://localhost:4318"
                ))
            })
        };
        if address.contains("://") {
            let url = parse(address)?;
            return match url.scheme() {
                "http" | "https" => Ok(url),
                _ => Err(bad("the scheme must be http or https, for gRPC too")),
            };
        }
        if address.starts_with('/')
            || ["http:", "https:", "http/", "https/"]
                .iter()
                .any(|it| address.starts_with(it))
        {
            return Err(bad("expected a URL like http://localhost:4318"));
        }
        // A scheme with no default port, so that the port shows exactly as it was given.
        let port = parse(&format!("otlp://{address}"))?.port();
        let plain = parse(&format!("http://{address}"))?;
        let public_name = plain
            .domain()
            .is_some_and(|it| it.contains('.') && !it.ends_with(".localhost"));
        let has_certificate = ["CERTIFICATE", "CLIENT_CERTIFICATE"]
            .iter()
            .any(|it| self.get(it).is_some());
        let secure = match self.get("INSECURE") {
            Some(insecure) => !insecure.flag()?,
            None => has_certificate || port.map_or(public_name, |it| it == 443),
        };
        let mut url = if secure {
            parse(&format!("https://{address}"))?
        } else {
            plain
        };
        if port.is_none() && !(secure && public_name) {
            let usual = if protocol == Some(Protocol::Grpc) {
                GRPC_PORT
            } else {
                HTTP_PORT
            };
            let _ = url.set_port(Some(usual));
        }
        Ok(url)
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        let mut add = |source: &str, index: usize, name: &str, value: &[u8]| {
            // A bad name is not quoted: `Authorization: Bearer x==` puts the secret there.
            let bad =
                |problem: String| Error::new(ErrorKind::Config, format!("{source}: {problem}"));
            let name = HeaderName::try_from(name.trim()).map_err(|_| {
                bad(format!(
                    "item {} does not start with a header name",
                    index + 1
                ))
            })?;
            let mut value = HeaderValue::from_bytes(value.trim_ascii())
                .map_err(|_| bad(format!("the value of {name} has a control character")))?;
            value.set_sensitive(true);
            headers
                .try_insert(name, value)
                .map(drop)
                .map_err(|error| bad(error.to_string()))
        };
        if let Some(list) = self.get("HEADERS") {
            for (index, (name, value)) in list.pairs()?.into_iter().enumerate() {
                add(&list.source, index, name, &value)?;
            }
        }
        for (index, (name, value)) in self.headers.iter().enumerate() {
            add("otlp_header", index, name, value.as_bytes())?;
        }
        Ok(headers)
    }

    #[cfg(feature = "tls")]
    fn tls(&self) -> Result<crate::export::otlp::Tls> {
        use crate::export::otlp::{Pem, Tls};
        let read = |file: Var| {
            Ok(Pem {
                bytes: std::fs::read(&file.value).map_err(|error| file.bad(error))?,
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

#[cfg(all(test, feature = "grpc", feature = "tls"))]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_the_port_and_the_protocol_follow_from_the_address() {
        let (http, grpc) = (Protocol::HttpProtobuf, Protocol::Grpc);
        for (address, chosen, url, protocol) in [
            ("", "", "http://localhost:4318/v1/traces", http),
            ("", "GRPC", "http://localhost:4317/", grpc),
            ("collector:4317", "", "http://collector:4317/", grpc),
            (
                "[::1]:4317",
                "http/protobuf",
                "http://[::1]:4317/v1/traces",
                http,
            ),
            ("10.0.0.5", "", "http://10.0.0.5:4318/v1/traces", http),
            (
                "otlp.example.com",
                "",
                "https://otlp.example.com/v1/traces",
                http,
            ),
            ("collector:443", "grpc", "https://collector/", grpc),
        ] {
            let mut vars = Vars::default();
            vars.ignore_environment = true;
            vars.set("OTEL_EXPORTER_OTLP_ENDPOINT", "endpoint", address);
            vars.set("OTEL_EXPORTER_OTLP_PROTOCOL", "protocol", chosen);
            let signal = Signal {
                vars: &vars,
                name: "TRACES",
                headers: &[],
            };
            let endpoint = signal.endpoint().unwrap();
            assert_eq!((endpoint.url.as_str(), endpoint.protocol), (url, protocol));
        }
    }
}
