//! How a program tells the Vulkan layer its current span and its pauses. The layer compiles this
//! file too.
//!
//! The program and the command may come from different releases, so nothing here can change. A new
//! question needs a new symbol. The layer exports them from its modules `parent` and `pause`.

/// Names the folder that holds the layer and the command's socket.
#[cfg(target_os = "linux")]
#[allow(dead_code, reason = "a static program cannot load the layer")]
pub const FOLDER_VARIABLE: &str = "TENZR_RUN_FOLDER";
/// Called on the thread that records or submits, with none of the layer's locks held.
pub type Ask = extern "C" fn() -> Answer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Answer {
    /// The high half, then the low half.
    pub trace_id: [u64; 2],
    /// Zero if the thread is in no span.
    pub span_id: u64,
    /// W3C trace flags.
    pub flags: u8,
    /// Not zero if a query pool that this thread makes now is for a front end of tenzr's.
    pub makes_own_queries: u8,
}
