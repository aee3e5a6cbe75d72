//! Several devices and queues, and devices that cannot be timed or are lost.

use std::collections::BTreeSet;
use std::process::Command;

use ash::vk::{self, CommandBufferUsageFlags as Usage};

use crate::harness::{Outcome, Run, gpu_spans, program};
use crate::raw::Gpu;
use crate::support::Val;

/// Runs with `odd_device.c` between tenzr's layer and the driver.
pub fn on_odd_device(mode: &str, run: Run) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let (library, manifests) = (folder.path().join("odd.so"), folder.path().join("layers"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/odd_device.c");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", source, "-o"]).arg(&library);
    assert!(cc.status().unwrap().success());
    let manifest = serde_json::json!({"file_format_version": "1.0.0", "layer": {
        "name": "VK_LAYER_TEST_odd", "type": "GLOBAL", "library_path": library,
        "api_version": "1.3.0", "implementation_version": "1", "description": "",
    }});
    std::fs::create_dir(&manifests).unwrap();
    std::fs::write(manifests.join("odd.json"), manifest.to_string()).unwrap();
    // In its other modes, the device gets calls that the real one below it would not allow.
    let layers = match mode {
        "transfer-only" => "VK_LAYER_KHRONOS_validation:VK_LAYER_TEST_odd",
        _ => "VK_LAYER_TEST_odd",
    };
    run.env("VK_ADD_LAYER_PATH", manifests)
        .env("VK_INSTANCE_LAYERS", layers)
        .env("ODD_DEVICE", mode)
        .succeed()
}

#[test]
fn two_living_devices_on_one_card_have_one_uuid_and_a_number_each() {
    let spans = program(|| {
        let gpus = [Gpu::open(), Gpu::open()];
        for gpu in &gpus {
            gpu.submit(0, &[gpu.counting(Usage::empty(), 5)]);
        }
        for gpu in gpus {
            assert_eq!(gpu.total(), 5);
            gpu.destroy();
        }
    })
    .spans();
    let uuids = Vec::from_iter(
        gpu_spans(&spans)
            .iter()
            .map(|span| span.get("gpu.device.uuid")),
    );
    assert!(matches!(uuids[0], Val::Text(_)) && uuids[0] == uuids[1]);
    let numbers = gpu_spans(&spans).into_iter();
    let numbers = BTreeSet::from_iter(numbers.map(|span| span.get("gpu.device.id").int()));
    assert_eq!(numbers.len(), 2);
}

#[test]
fn processes_on_two_cards_of_one_model_share_neither_uuid_nor_number() {
    let run = program(|| {
        let gpu = Gpu::open();
        gpu.submit(0, &[gpu.counting(Usage::empty(), 1)]);
        assert_eq!(gpu.total(), 1);
    });
    let script = r#"for card in 171 1 171 0; do ODD_CARD=$card "$@" || exit; done"#;
    let spans = on_odd_device("card", run.through_shell(script)).spans;
    let kernels = spans.named("gpu_kernel: count");
    let all = |key| Vec::from_iter(kernels.iter().map(|span| span.get(key)));
    let (uuids, numbers) = (all("gpu.device.uuid"), all("gpu.device.id"));
    let first = "abababab-abab-abab-abab-abababababab";
    let second = "01010101-0101-0101-0101-010101010101";
    assert_eq!(uuids[..3], [first, second, first]);
    assert_eq!(uuids[3], Val::Absent, "zeros identify nothing");
    assert!(numbers[0] != numbers[1] && numbers[1] != numbers[2]);
}

#[test]
fn two_queues_are_timed_and_so_is_a_buffer_that_both_may_run_at_once() {
    let run = program(|| {
        let gpu = Gpu::open();
        let (own, shared) = (
            gpu.counting(Usage::empty(), 1),
            gpu.counting(Usage::SIMULTANEOUS_USE, 10),
        );
        for queue in [0, 1].repeat(20) {
            gpu.submit(queue, &[own, shared]);
            gpu.wait().unwrap();
        }
        assert_eq!(gpu.total(), 440);
        gpu.destroy();
    });
    let outcome = on_odd_device("two-queues", run);
    assert_eq!(gpu_spans(&outcome.spans).len(), 80);
    assert!(!outcome.stderr.contains("tenzr:"), "{}", outcome.stderr);
}

#[test]
fn work_on_a_queue_that_cannot_be_timed_runs_and_is_counted() {
    let run = program(|| {
        let gpu = Gpu::open();
        (0..3).for_each(|_| gpu.submit(0, &[gpu.counting(Usage::empty(), 2)]));
        assert_eq!(gpu.total(), 6);
    });
    let outcome = on_odd_device("no-timestamps", run);
    assert!(
        outcome
            .spans
            .iter()
            .all(|span| !span.name.starts_with("gpu_"))
    );
    let summaries = outcome.summaries.iter();
    let untimed = summaries.map(|summary| summary.get("gpu.untimed_count").int());
    assert_eq!(untimed.sum::<i64>(), 3);
    let line = "3 GPU scopes lost because their queue has no timestamps";
    assert!(outcome.stderr.contains(line), "{}", outcome.stderr);
}

#[test]
fn the_hosts_reset_and_reading_of_queries_pass_validation() {
    let run = program(|| {
        let gpu = Gpu::open();
        for _ in 0..100 {
            gpu.run_once(|commands| gpu.fill(commands, 4));
        }
        gpu.destroy();
    });
    let outcome = on_odd_device("transfer-only", run);
    assert_eq!(outcome.spans.named("gpu_transfer: fill_buffer").len(), 100);
}

#[test]
fn a_lost_device_keeps_what_had_finished_and_counts_the_rest() {
    let run = program(|| {
        let gpu = Gpu::open();
        gpu.submit(0, &[gpu.counting(Usage::empty(), 1)]);
        assert_eq!(gpu.total(), 1);
        gpu.submit_held(gpu.counting(Usage::empty(), 1));
        assert_eq!(gpu.wait(), Err(vk::Result::ERROR_DEVICE_LOST));
    });
    let outcome = on_odd_device("lost", run);
    assert_eq!(gpu_spans(&outcome.spans).len(), 1);
    let line = "1 GPU scope lost because the device was lost";
    assert!(outcome.stderr.contains(line), "{}", outcome.stderr);
}

#[test]
fn a_device_that_gets_no_work_is_said_to_be_unused() {
    let outcome = program(|| Gpu::open().destroy()).succeed();
    let lines = Vec::from_iter(
        outcome
            .stderr
            .lines()
            .filter(|line| line.starts_with("tenzr:")),
    );
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert!(lines[0].ends_with(
        "the program submitted no dispatch, render pass or copy to it in a sampled trace"
    ));
}
