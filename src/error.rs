//! The one error type of the crate.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// A `Result` whose error is tenzr's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The message names the cause; [`kind`](Error::kind) is for code to match on.
///
/// If the operating system refused something, [`source`](std::error::Error::source) is its
/// [`std::io::Error`].
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<Cause>>,
}

/// A source is only ever read, so a panic cannot leave it half changed.
type Cause = AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A builder setting or an environment variable has a value that cannot be used.
    Config,
    /// An argument, a header or the content of a file is malformed or over a limit.
    InvalidInput,
    /// The call came at the wrong time, such as a remote parent set after the ids were read.
    InvalidState,
    /// The current subscriber has no [`TenzrLayer`](struct@crate::TenzrLayer), or the layer does
    /// not see this span.
    NoLayer,
    /// Records were lost on the way to their destination.
    Lost,
    /// A deadline passed with work still outstanding.
    Timeout,
    /// The operating system refused a read or a write.
    Io,
    /// A library, device, permission or capability is missing on this machine.
    Unavailable,
    /// A GPU API or a vendor library reported a failure.
    Device,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    /// The [`ErrorKind::Io`] error `{failure}: {cause}`, with `cause` as its source.
    pub(crate) fn io(failure: impl fmt::Display, cause: &io::Error) -> Self {
        // An `io::Error` cannot be cloned, and a sink keeps its own to report again.
        let copy = match cause.raw_os_error() {
            Some(number) => io::Error::from_raw_os_error(number),
            None => io::Error::new(cause.kind(), cause.to_string()),
        };
        Self::new(ErrorKind::Io, format!("{failure}: {cause}")).caused_by(copy)
    }

    /// Keeps `cause` as the source. The message has to name it too, since most programs print only that.
    pub(crate) fn caused_by(
        mut self,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.source = Some(Arc::new(AssertUnwindSafe(Box::new(cause))));
        self
    }

    /// The same error as `{context}: {message}`, with its kind and its source.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// A bad setting, in the one wording that all of them share.
    pub(crate) fn setting(name: &str, value: &str, problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, format!("{name}={value:?}: {problem}"))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `main` and `unwrap` print errors with `Debug`, so it has to read as well as `Display`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}
