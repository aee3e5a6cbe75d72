//! Where a server is.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Tls;

/// What has to be escaped in a path or a query, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone)]
pub(crate) struct Address {
    /// What requests are for. It has no user name or password.
    pub uri: Uri,
    /// The Unix socket to connect to, in place of the host.
    pub socket: Option<PathBuf>,
    /// Present exactly when the scheme is `https`.
    pub tls: Option<Tls>,
}

impl Address {
    /// The address for a message, without the parts that can hold a secret.
    pub fn shown(&self) -> String {
        match &self.socket {
            Some(path) => format!("unix://{}", path.display()),
            None => shown(&self.uri.to_string()),
        }
    }
}

/// What follows the scheme of a URL, in parts that can be edited.
#[derive(Debug)]
pub(crate) struct Url {
    /// The user name and the password, as the value of an `Authorization` header.
    pub credentials: Option<HeaderValue>,
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
    query: Option<String>,
}

impl Url {
    /// The error does not quote the text, which may hold a secret.
    pub fn parse(after_scheme: &str) -> Result<Self, String> {
        let host_end = after_scheme.find(['/', '?', '#']);
        let (authority, rest) = after_scheme.split_at(host_end.unwrap_or(after_scheme.len()));
        let (user, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
        if !authority.is_ascii() {
            return Err("write the host in ASCII, in its xn-- form".into());
        }
        let uri = format!("http://{authority}{}", utf8_percent_encode(rest, ESCAPED));
        let uri = Uri::try_from(uri).map_err(|error| error.to_string())?;
        let host = uri.host().filter(|host| !host.is_empty());
        let host = host.ok_or("there is no host")?;
        // `Uri` takes a port that is no number for an absent one.
        let has_port = !matches!(authority.strip_prefix(host), Some("" | ":"));
        if has_port && uri.port().is_none() {
            return Err("invalid port number".into());
        }
        Ok(Self {
            credentials: basic_credentials(user),
            host: host.to_ascii_lowercase(),
            port: uri.port_u16(),
            path: uri.path().to_owned(),
            query: uri.query().map(str::to_owned),
        })
    }

    /// Makes `path` all that follows the port.
    pub fn replace_target(&mut self, path: &str) {
        (self.path, self.query) = (path.to_owned(), None);
    }

    pub fn to_uri(&self, secure: bool) -> Result<Uri, String> {
        let (scheme, implied_port) = if secure { ("https", 443) } else { ("http", 80) };
        let port = self.port.filter(|port| *port != implied_port);
        let port = port.map_or(String::new(), |port| format!(":{port}"));
        let query = self.query.as_ref();
        let query = query.map_or(String::new(), |query| format!("?{query}"));
        Uri::try_from(format!(
            "{scheme}://{}{port}{}{query}",
            self.host, self.path
        ))
        .map_err(|error| error.to_string())
    }
}

fn basic_credentials(user: &str) -> Option<HeaderValue> {
    if user.is_empty() {
        return None;
    }
    let mut decoded = Vec::from_iter(percent_decode_str(user));
    if !user.contains(':') {
        decoded.push(b':');
    }
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(decoded)));
    value.iter_mut().for_each(|value| value.set_sensitive(true));
    value.ok()
}

/// The host as a name lookup and a certificate have it: an IPv6 address has no brackets.
pub(super) fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or("").trim_matches(['[', ']'])
}

pub(super) fn port(uri: &Uri) -> u16 {
    let secure = uri.scheme_str() == Some("https");
    uri.port_u16().unwrap_or(if secure { 443 } else { 80 })
}

pub(super) fn is_loopback(uri: &Uri) -> bool {
    let host = host(uri);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A URL, well formed or not, without the parts that can hold a secret.
pub(crate) fn shown(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    if rest.find('?').is_some_and(|at| rest[at..].contains('@')) {
        // Either could be inside the other.
        return [scheme, "<hidden>"].concat();
    }
    let (user, rest) = rest
        .rsplit_once('@')
        .map_or(("", rest), |(_, rest)| ("<hidden>@", rest));
    let (rest, query) = rest
        .split_once('?')
        .map_or((rest, ""), |(rest, _)| (rest, "?<hidden>"));
    [scheme, user, rest, query].concat()
}
