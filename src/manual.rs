//! The manual's pages, so that the doctests compile the Rust code in them. Each has an item of its
//! own, which makes a failure name its page and line.

#![cfg(all(
    feature = "wgpu-30-auto",
    feature = "cuda",
    feature = "hardware",
    feature = "nvtx",
    feature = "roctx"
))]

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/start.md")]
struct Start;

#[doc = include_str!("../docs/engines.md")]
struct Engines;

#[doc = include_str!("../docs/scopes.md")]
struct Scopes;

#[doc = include_str!("../docs/services.md")]
struct Services;

#[doc = include_str!("../docs/production.md")]
struct Production;

#[doc = include_str!("../docs/slowness.md")]
struct Slowness;
