//! The two ends of `tenzr run` that are not in its Vulkan layer. Only the command and the Python
//! module use this, and it can change in any release.

#[allow(dead_code, reason = "the layer is only built for Linux")]
mod abi;
mod parent;

pub(crate) use parent::offer_current_span;
pub use parent::offer_traceparent;
