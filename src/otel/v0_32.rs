//! Working beside the `opentelemetry` crates of version 0.32.
//!
//! It has the same items as `otel_0_33`, from the same source.

#![allow(clippy::duplicate_mod, reason = "one source serves every version")]

mod builder;
mod context;
mod exporter;
mod span_data;

pub use opentelemetry_sdk32 as opentelemetry_sdk;
pub use opentelemetry32 as opentelemetry;

pub use builder::BuilderExt;
pub use context::{context_of, set_parent};

use crate::layer::otel::v0_32 as bridge;
