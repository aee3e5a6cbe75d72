//! The socket on which `tenzr top` and `tenzr capture` reach a run.
//!
//! Each end checks that the other is the same user. The `server` greets, the `client` sends one
//! [`Frame`] that asks, and the frames of the answer follow.

mod client;
mod frame;
mod server;

pub use client::Connection;
pub(super) use server::serve;
