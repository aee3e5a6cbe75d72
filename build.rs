//! Names the groups of features that share code, and compiles the Vulkan layer that the `tenzr` command
//! carries.
//!
//! `cargo install` installs no libraries, and `cargo package` leaves nested packages out. So the
//! layer has no manifest and no dependencies, and one call to rustc builds it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCES: [&str; 8] = [
    "integrations/cuda",
    "integrations/vulkan",
    "src/frontend/mesa.rs",
    "src/frontend/naming",
    "src/frontend/run/abi.rs",
    "src/frontend/run/wire.rs",
    "src/gpu/sharing",
    "src/sys/import/loaded.rs",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let has = |feature| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    let has_receiver = has("CLI") && variable("CARGO_CFG_TARGET_OS") == "linux";
    let has_wgpu = has("WGPU_30") || has("WGPU_31_AUTO");
    let is_browser = variable("CARGO_CFG_TARGET_FAMILY") == "wasm"
        && variable("CARGO_CFG_TARGET_OS") == "unknown";
    for (name, is_on) in [
        // A page has no threads, sockets, files or `Instant`, so there tenzr records nothing.
        ("browser", is_browser),
        (
            "tls",
            (has("TLS") || has("TLS_AWS_LC") || has("TLS_RING")) && !is_browser,
        ),
        ("wgpu", has_wgpu),
        (
            "traced_instance",
            (has("WGPU_30_AUTO") || has("WGPU_31_AUTO")) && !is_browser,
        ),
        // The front ends on which a program opens scopes by hand.
        ("explicit_scopes", has("WGPU_30") || has("CUDA")),
        // The front ends that wait for a device's results in this process.
        ("gpu_readback", has_wgpu || has("CUDA")),
        ("run_receiver", has_receiver),
    ] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if is_on {
            println!("cargo::rustc-cfg={name}");
        }
    }
    if !has_receiver {
        return;
    }
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let library = folder.join("libtenzr_vulkan.so");
    // An empty library makes `tenzr run` say that this build has none.
    std::fs::write(&library, []).expect("OUT_DIR can be written to");
    if variable("CARGO_CFG_TARGET_ENV") != "gnu"
        || variable("CARGO_CFG_TARGET_POINTER_WIDTH") != "64"
    {
        return;
    }

    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.args([
        "integrations/vulkan/lib.rs",
        "--target",
        &variable("TARGET"),
    ]);
    rustc.args(["--crate-name=tenzr_vulkan", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "--cap-lints=allow"]);
    rustc.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cstrip=debuginfo"]);
    // The loader unloads layers with the instance, and the exit handler has to outlive that.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = rustc.arg("-o").arg(&library).output().expect("rustc runs");
    if !output.status.success() {
        // `cargo check` for another target needs no linker, and must not start to.
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(variable("TARGET") != variable("HOST"), "{errors}");
        std::fs::write(&library, []).expect("OUT_DIR can be written to");
        println!("cargo::warning=`tenzr run` is left out: its layer did not build for this target");
    }
}
