//! The manual's pages, so that the doctests compile the Rust code in them.

#[cfg(all(doctest, feature = "wgpu-30-auto"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/engines.md")]
#[doc = include_str!("../docs/gpu.md")]
#[doc = include_str!("../docs/gpu-sampling.md")]
struct GpuManual;

#[cfg(all(doctest, feature = "nvtx", feature = "roctx"))]
#[doc = include_str!("../docs/nvtx-roctx.md")]
struct VendorManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/spans.md")]
#[doc = include_str!("../docs/migration.md")]
#[doc = include_str!("../docs/capture.md")]
#[doc = include_str!("../docs/markers.md")]
#[doc = include_str!("../docs/analysis.md")]
#[doc = include_str!("../docs/trace-files.md")]
struct Manual;
