//! The builder and the environment, and the wiring of a pipeline from them.

mod builder;
mod endpoint;
mod guard;
mod host_names;
mod launch;
mod problems;
mod resolve;
mod resource;
mod vars;

pub use builder::Builder;
pub use guard::Guard;

use std::sync::Arc;

use crate::Result;
use crate::format::FileSink;
use crate::layer::{Started, TenzrLayer};
use crate::sys::diagnostics::Diagnostics;
use launch::Recipe;

/// The layer as set up from the environment. See [the type](struct@TenzrLayer).
#[allow(non_upper_case_globals)]
#[allow(
    clippy::declare_interior_mutable_const,
    reason = "each use is a new layer"
)]
pub const TenzrLayer: TenzrLayer = TenzrLayer::started_by(start_from_environment);

impl TenzrLayer {
    /// Sets the layer up in code. Whatever is left unset comes from the environment.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

/// Starts the plain `TenzrLayer`, which has nobody to return an error to.
fn start_from_environment() -> Option<Started> {
    let say = |error: &crate::Error| Diagnostics::default().say(&error.to_string());
    start(Builder::new(), false).inspect_err(say).ok()
}

/// With a guard, a bad setting is an error. Without, it is said once and done without.
fn start(mut builder: Builder, guarded: bool) -> Result<Started> {
    let mut plan = resolve::plan(&builder);
    let problems = std::mem::take(&mut plan.problems);
    let diagnostics = Diagnostics::new(builder.reporter.clone());
    let put_up_with = |error: crate::Error, consequence: &str| {
        if guarded {
            return Err(error);
        }
        diagnostics.say(&format!("{error}; {consequence}"));
        Ok(())
    };
    for (error, consequence) in problems.errors {
        put_up_with(error, consequence)?;
    }
    for remark in &problems.remarks {
        diagnostics.say(remark);
    }

    // Before the worker starts, so that a bad path leaves none behind.
    let mut trace_file = None;
    if let Some(path) = &plan.trace_file {
        match FileSink::create(&path.value, diagnostics.clone()) {
            Ok(sink) => trace_file = Some(sink),
            Err(error) => put_up_with(
                path.bad(&error).caused_by(error),
                "no trace file will be written",
            )?,
        }
    }

    if plan.settings.disabled {
        builder.transports.clear();
    }
    let path = plan.trace_file.as_ref().filter(|_| trace_file.is_some());
    let resource = plan.resource.clone();
    let recipe = Recipe {
        reporter: builder.reporter,
        activation: builder.activation,
        is_guarded: guarded,
        has_programs_exporter: !builder.transports.is_empty(),
        trace_file: path.and_then(|path| std::path::absolute(&path.value).ok()),
        process_id: crate::sys::process::id(),
        plan,
    };
    let started = Arc::new(recipe).launch(diagnostics, builder.transports, trace_file, resource)?;
    crate::frontend::run::offer_current_span(&started.handle);
    Ok(started)
}
