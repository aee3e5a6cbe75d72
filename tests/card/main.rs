//! Measures each way of tracing a Vulkan program: how true its times are, and what it costs.
//!
//! `scripts/gpu-check` runs these on a card, and makes its table from the lines that start with
//! `result:`. A software adapter is preferred. With `TENZR_TEST_HARDWARE=1`, a card is required.
#![cfg(all(target_os = "linux", feature = "wgpu-30-auto", feature = "cli"))]

mod device_clock;
mod independent;
mod many_passes;
mod overhead;
mod placement;
mod program;
#[path = "../shifted_clock/mod.rs"]
mod shifted_clock;
#[path = "../support/mod.rs"]
mod support;
#[path = "../workload/mod.rs"]
mod workload;

use tenzr::wgpu_30::wgpu;

macro_rules! measure {
    ($($module:ident: $tracing:ident { $($more:item)* })*) => {$(
        mod $module {
            use crate::program::Tracing::$tracing as TRACING;

            #[test]
            fn kernels_on_a_busy_queue_are_placed_where_the_device_says_they_ran() {
                crate::placement::check(TRACING, false);
            }

            #[test]
            fn with_mesas_clock_shifted_kernels_are_still_placed_where_they_ran() {
                crate::placement::check(TRACING, true);
            }

            #[test]
            #[ignore = "a measurement: run scripts/gpu-check"]
            fn overhead_against_the_bare_program() {
                crate::overhead::measure(TRACING);
            }

            $($more)*
        }
    )*};
}

measure! {
    tracer: Tracer {}
    instance: Instance {
        #[test]
        #[ignore = "a measurement: run scripts/gpu-check"]
        fn of_two_independent_kernels_neither_is_charged_for_the_other() {
            crate::independent::check(TRACING);
        }
    }
    command: Command {
        #[test]
        #[ignore = "a measurement: run scripts/gpu-check"]
        fn of_two_independent_kernels_neither_is_charged_for_the_other() {
            crate::independent::check(TRACING);
        }
    }
}
