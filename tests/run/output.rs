//! What a run writes and says at its end.

use std::fs;

use ash::vk::CommandBufferUsageFlags as Usage;

use crate::harness::{program, tenzr_run};
use crate::raw::Gpu;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn three_kernels() {
    let gpu = Gpu::open();
    (0..3).for_each(|_| gpu.submit(0, &[gpu.counting(Usage::empty(), 1)]));
    gpu.wait().unwrap();
}

#[test]
fn a_run_that_cannot_start_or_records_nothing_leaves_the_earlier_file() {
    for (program, status) in [("./typo", 127), ("true", 0)] {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().join("base.json");
        fs::write(&base, "earlier").unwrap();
        let mut command = tenzr_run();
        command.args(["-o", "base.json", "--", program]);
        let output = command.current_dir(&folder).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert_eq!(fs::read_to_string(&base).unwrap(), "earlier");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains("base.json is left as it was"), "{said}");
    }
}

#[test]
fn a_good_run_says_its_device_its_counts_and_where_they_went() {
    let run = program(three_kernels);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.json");
    let outcome = run.option("-o", &file).succeed();
    let spans = outcome.spans.0.len() + outcome.summaries.len();
    let line = outcome.result.trim_end();
    assert!(
        line.starts_with("tenzr: traced 3 kernels on llvmpipe"),
        "{line}"
    );
    assert!(
        line.contains(&format!("; sent {spans} spans to http://127.0.0.1:")),
        "{line}"
    );
    assert!(
        line.ends_with(&format!("/v1/traces and wrote {}", file.display())),
        "{line}"
    );
    assert_eq!(outcome.stderr, "");
}

#[test]
fn an_output_that_ends_in_html_is_the_page() {
    let run = program(three_kernels).env(ENDPOINT, "");
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("r.html");
    let outcome = run.option("-o", &page).succeed();
    assert!(outcome.result.contains("r.html"), "{}", outcome.stderr);
    let text = fs::read_to_string(&page).unwrap();
    assert!(
        text.to_lowercase().starts_with("<!doctype html>") && text.contains(r#""name":"count""#)
    );

    let nothing = tenzr_run()
        .arg("-o")
        .arg(&page)
        .arg("true")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&nothing.stderr).contains("r.html is left as it was"));
    assert_eq!(fs::read_to_string(&page).unwrap(), text);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let nowhere = tenzr_run()
        .args(["-o", "/no/such/r.html", "echo", "ran"])
        .output()
        .unwrap();
    assert_eq!((nowhere.status.code(), nowhere.stdout.len()), (Some(2), 0));
}

#[test]
fn with_no_destination_a_long_run_keeps_only_its_end_and_its_report_says_what_it_covers() {
    let run = program(|| {
        let gpu = Gpu::open();
        // Each kernel takes about as many bytes of the history as its name has.
        let name = std::ffi::CString::new("k".repeat(900)).unwrap();
        let pipeline = gpu.named(gpu.count, &name);
        for _ in 0..50 {
            gpu.run_once(|commands| (0..1_000).for_each(|_| gpu.dispatch(commands, pipeline, 1)));
        }
    });
    let outcome = run
        .env(ENDPOINT, "")
        .env("VK_INSTANCE_LAYERS", "")
        .succeed();
    assert!(
        outcome.stderr.contains("covers only the last"),
        "{}",
        outcome.stderr
    );
    let row = outcome
        .stderr
        .lines()
        .find(|line| line.contains("100.0%") && line.contains("kkk"));
    let counts = row
        .unwrap()
        .split_whitespace()
        .filter_map(|word| word.replace(',', "").parse().ok());
    assert!(
        counts
            .into_iter()
            .any(|count: u32| (30_000..40_000).contains(&count)),
        "{row:?}"
    );
}

#[test]
fn with_no_device_the_likely_causes_are_named() {
    let output = tenzr_run()
        .arg("true")
        .env("VK_ICD_FILENAMES", "x.json")
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    for cause in [
        "bypassed the Vulkan loader",
        "VK_ICD_FILENAMES",
        "outlived the command",
    ] {
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn the_help_has_examples_and_variables() {
    let help = String::from_utf8(tenzr_run().arg("--help").output().unwrap().stdout).unwrap();
    assert!(
        help.contains("  tenzr run -- ") && help.contains("  OTEL_TRACES_SAMPLER_ARG "),
        "{help}"
    );
}
