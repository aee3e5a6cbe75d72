//! The two ends of `tenzr run` that are not in its library, which is in `integrations/vulkan` and `integrations/cuda`.
//! Only the command and the Python module use this, and it can change in any release.

mod abi;
mod library;
mod parent;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod receiver;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod wire;

// The layer compiles `wire` too, and has this module beside it.
#[cfg(all(feature = "cli", target_os = "linux"))]
use super::naming;
pub use parent::finish_cuda;
pub(crate) use parent::{offer_at_submits, offer_current_span, set_paused};
#[cfg(all(feature = "cli", target_os = "linux"))]
pub use {abi::FOLDER_VARIABLE, library::LIBRARY, receiver::*, wire::with_socket_path};
