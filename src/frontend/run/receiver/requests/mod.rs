//! The requests that pass through the command's proxy, and the GPU work that belongs to them.
//!
//! One thread of a server often submits the work of all its requests, so only time can tell whose it
//! is. The `timeline` knows which requests were in flight at each submit. Work goes under the only one,
//! or else into a batch that serves them all (`shared`). A `request` becomes spans when it ends.

mod request;
mod shared;
mod timeline;

pub use request::Failure;
pub(super) use request::Request;
pub(super) use shared::SharedWork;
pub(super) use timeline::Timeline;
