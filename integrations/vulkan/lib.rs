//! The Vulkan layer of `tenzr run`. It puts timestamps around a program's work, and sends them raw
//! to the command, which does everything else. The same library has `cuda`, which shares its link and its parents.
//!
//! 1. The `hooks` note each piece of work in its `command_buffer`, under the name of what is `bound`.
//!    A timestamp goes between two pieces where the program's `barriers` make it true, unless `sharing`
//!    knows that both are short. The result is a `recording`.
//! 2. At a submit, `listing` puts the recordings of a batch in order. The `queue` adds command buffers
//!    of the layer's own: a timestamp first, and last the copy of all ticks to mapped memory
//!    (`results`). A command buffer that is alone in its batch usually has both in itself.
//! 3. The program's next wait, or else the device's thread, finds the `readback` complete. The
//!    `reporter` sends the ticks, and `sharing` learns from them.
//!
//! Locks are taken in this order: a queue, a command buffer, the reporter, a readback's queries,
//! then any one of the others, and last the claims to names. While the program's own call runs, only the lock of its queue or
//! command buffer is held, and Vulkan gives those to one thread at a time. None is held during the
//! program's callback (`parent`).
//!
//! `build.rs` compiles this with rustc alone, so it can have no dependency. A panic would abort the
//! program, so nothing here may index, unwrap or panic.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![allow(non_snake_case, reason = "Vulkan's functions keep their names")]
#![cfg_attr(
    not(test),
    deny(
        clippy::indexing_slicing,
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic
    )
)]

#[path = "../../src/frontend/run/abi.rs"]
mod abi;
#[path = "../cuda/mod.rs"]
mod cuda;
#[path = "../../src/sys/import/loaded.rs"]
mod loaded;
#[path = "../../src/frontend/mesa.rs"]
mod mesa;
#[path = "../../src/frontend/naming/mod.rs"]
mod naming;
#[path = "../../src/gpu/sharing/mod.rs"]
mod sharing;
#[path = "../../src/frontend/run/wire.rs"]
mod wire;

mod barriers;
mod bound;
mod command_buffer;
mod device;
mod driver;
mod exit;
mod features;
mod hardware;
mod hooks;
mod instance;
mod lavapipe;
mod link;
mod listing;
mod loader;
mod lookup;
mod objects;
mod parent;
mod pause;
mod queue;
mod readback;
mod recording;
mod reporter;
mod results;
mod spirv;
mod storage;
mod sys;
mod timer;
mod vk;
