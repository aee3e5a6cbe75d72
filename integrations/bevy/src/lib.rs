//! A trace for each frame of a Bevy app, with its systems, its rendering and its GPU passes.
//!
//! ```no_run
//! # use bevy_app::{App, NoopPluginGroup as DefaultPlugins};
//! use tenzr_bevy::TenzrPlugin;
//!
//! App::new()
//!     .add_plugins(TenzrPlugin::default().add_to(DefaultPlugins))
//!     .run();
//! ```
//!
//! Systems that take under 100 µs are summed up on the frame's span. A frame that takes twice as long as
//! usual has all of them as spans, and its first child names the system that slowed it. To export only the
//! frames above a length of your choice:
//!
//! ```sh
//! OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 TENZR_KEEP_SLOWER_THAN_MS=50 cargo run
//! ```
//!
//! ```text
//! frame                                       bevy.frame = 200
//! ├─ slowed by: game::find_paths
//! ├─ main app
//! │  └─ … schedule: Update
//! │       └─ system: game::find_paths
//! ├─ sub app: RenderExtractApp                waits for frame 199's rendering, then extracts
//! └─ sub app: RenderApp                       on the render thread, beside frame 201
//!    └─ … schedule: RenderGraph
//!         └─ system: game::draw_sky
//!            └─ gpu_kernel: sky
//! ```
//!
//! A frame lasts until its rendering ends. With pipelined rendering that is up to two frame times,
//! so set the threshold above that.
//!
//! # What is left out
//!
//! A system's own spans and logs appear under it. Bevy's compute threads serve two frames at once,
//! and nothing says whose task one of them is running, so the spans that begin inside `par_iter`
//! or a `ComputeTaskPool` task are left out. To keep them, make a span in the system and
//! [instrument](tracing::Instrument) the task with it. Run conditions and most of the engine's
//! inner spans are left out too.

mod frames;
mod group_log;
mod named;
mod plugin;
mod renderer;
mod role;
mod schedules;
mod stack;
mod summary;
#[cfg(test)]
mod tests;

pub use plugin::TenzrPlugin;
/// The version of tenzr that the plugin uses.
pub use tenzr;
