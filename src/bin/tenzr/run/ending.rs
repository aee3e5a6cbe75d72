//! What the command says and writes when its program has ended.

use std::env;
use std::io::{self, Write};
use std::path::Path;

use tenzr::__internal::run::{Outcome, Recording};
use tenzr::__internal::{counted, duration, endpoint};
use tenzr::Handle;
use tenzr::format::TraceReader;

use crate::Result;
use crate::input::say;

/// Variables with which some programs load a driver themselves.
const DRIVER_VARIABLES: [&str; 2] = ["VK_ICD_FILENAMES", "VK_DRIVER_FILES"];

pub fn say_no_device(program: &str, traces_cuda: bool) {
    if traces_cuda {
        return say(&format!(
            "no CUDA or Vulkan work was seen, so nothing was timed. Perhaps {program} found no GPU; \
             or it is a launcher whose program outlived the command, and must wait for that"
        ));
    }
    let set = DRIVER_VARIABLES
        .iter()
        .find(|name| env::var_os(name).is_some());
    let because = set.map_or(String::new(), |name| {
        format!(", as ncnn does while {name} is set")
    });
    say(&format!(
        "no Vulkan device was seen, so nothing was timed. Perhaps {program} bypassed the Vulkan \
         loader{because}; or it is a launcher whose program outlived the command, and must wait for \
         that; or it chose another API, and needs --cuda or a setting such as WGPU_BACKEND=vulkan"
    ));
}

/// One line with the devices, the counts and where they went.
pub fn say_result(outcome: &Outcome, has_proxy: bool, handle: &Handle, file: Option<&Path>) {
    let devices = (outcome.devices.iter())
        .map(|it| format!("{} on {}", counted(it.total_kernels, "kernel"), it.name));
    let mut line = format!("traced {}", Vec::from_iter(devices).join(" and "));
    if has_proxy {
        line += &format!(", and passed on {}", counted(outcome.requests, "request"));
    }
    let spans = counted(handle.stats().delivered(), "span");
    let mut places = Vec::from_iter(endpoint(handle).map(|url| format!("sent {spans} to {url}")));
    places.extend(file.map(|file| format!("wrote {}", file.display())));
    if !places.is_empty() {
        line += &format!("; {}", places.join(" and "));
    }
    say(&line);
}

/// On standard error, since standard output is the program's.
pub fn print_report(recording: Recording) -> Result<()> {
    let (is_cut, covered) = (recording.is_cut(), recording.duration());
    let summary = recording.into_trace(false)?.summary();
    if summary.devices.is_empty() {
        return Ok(());
    }
    let mut report = format!("\n{}", summary.format_report().trim_end());
    if is_cut {
        let covered = duration(covered.as_secs_f64() * 1e6);
        report = format!(
            "\nThis report covers only the last {covered} of the run. For all of it, add --output FILE.\n{report}"
        );
    }
    let _ = writeln!(io::stderr(), "{report}");
    Ok(())
}

/// Returns false, and leaves an earlier page as it is, if the trace has nothing in it.
pub fn write_page(trace: &Path, page: &Path, title: &str) -> Result<bool> {
    let reader = TraceReader::new().max_unpacked_bytes(u64::MAX);
    let trace = reader.read(std::fs::File::open(trace)?)?;
    let has_content = trace.summary().total_events != 0;
    if has_content {
        trace.export_html_report(page, title)?;
    } else if page.exists() {
        say(&format!(
            "nothing was recorded, so {} is left as it was",
            page.display()
        ));
    }
    Ok(has_content)
}
