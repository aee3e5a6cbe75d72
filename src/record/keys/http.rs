//! The keys of a server span, from OpenTelemetry's conventions for HTTP.

pub(crate) const METHOD: &str = "http.request.method";
pub(crate) const STATUS_CODE: &str = "http.response.status_code";
pub(crate) const PATH: &str = "url.path";
pub(crate) const SCHEME: &str = "url.scheme";
pub(crate) const PROTOCOL_VERSION: &str = "network.protocol.version";
pub(crate) const SERVER_ADDRESS: &str = "server.address";
pub(crate) const SERVER_PORT: &str = "server.port";
pub(crate) const CLIENT_ADDRESS: &str = "client.address";
pub(crate) const ORIGINAL_METHOD: &str = "http.request.method_original";
pub(crate) const ERROR_TYPE: &str = "error.type";
