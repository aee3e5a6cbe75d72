//! Files that other tools write in ways of their own.

use serde_json::json;

use crate::cases::read;
use crate::helpers::{column, report, tenzr, text};

#[test]
fn rocprofs_chrome_trace_has_one_gpu() {
    let found = read("rocprof-chrome.json");
    assert_eq!(column(&found["devices"], "busy_us"), [("GPU 1", 950.0)]);
}

#[test]
fn an_old_nsys_export_and_one_with_a_write_ahead_log_are_read() {
    for name in ["nsys-2022.sqlite", "nsys-wal.sqlite"] {
        let found = read(name);
        let copies = column(&found["transfers"], "count");
        assert!(copies[0].0.contains("Host-to-Device"), "{copies:?}");
        assert!(copies[1].0.contains("Device-to-Host"), "{copies:?}");
        let mut calls = column(&found["host_spans"], "count");
        calls.sort_by_key(|call| call.0);
        assert_eq!(calls, [("cudaLaunchKernel", 1.0), ("cudaMemcpy", 2.0)]);
    }
}

#[test]
fn rocprofs_database_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tables = "
        CREATE TABLE rocpd_info_agent_a1 (id, type, type_index, product_name);
        INSERT INTO rocpd_info_agent_a1 VALUES (0, 'CPU', 0, 'EPYC'), (1, 'GPU', 0, 'MI300X');
        CREATE TABLE rocpd_string_a1 (id, string);
        INSERT INTO rocpd_string_a1 VALUES (1, 'hipLaunchKernel'), (2, 'MEMORY_COPY_HOST_TO_DEVICE');
        CREATE TABLE rocpd_info_kernel_symbol_a1 (id, display_name);
        INSERT INTO rocpd_info_kernel_symbol_a1 VALUES (7, 'gemm');
        CREATE TABLE rocpd_event_a1 (id, stack_id, extdata);
        INSERT INTO rocpd_event_a1 VALUES (1, 40, '{}'), (2, 40, '{}');
        CREATE TABLE rocpd_region_a1 (start, end, pid, event_id, name_id, tid);
        INSERT INTO rocpd_region_a1 VALUES (1000, 3000, 5, 1, 1, 5);
        CREATE TABLE rocpd_kernel_dispatch_a1 (start, end, pid, event_id, kernel_id, queue_id, agent_id);
        INSERT INTO rocpd_kernel_dispatch_a1 VALUES (4000, 12500, 5, 2, 7, 1, 1);
        CREATE TABLE rocpd_memory_copy_a1 (start, end, pid, name_id, dst_agent_id, src_agent_id, size);
        INSERT INTO rocpd_memory_copy_a1 VALUES (13000, 14000, 5, 2, 1, 0, 4096);";
    rusqlite::Connection::open(&file)
        .unwrap()
        .execute_batch(tables)
        .unwrap();
    let found = tenzr(&["report", text(file.path()), "--json"], "").json();
    assert_eq!(
        column(&found["devices"], "busy_us"),
        [("GPU 0 (MI300X)", 9.5)]
    );
    assert_eq!(column(&found["kernels"], "total_us"), [("gemm", 8.5)]);
    assert_eq!(found["transfers"][0]["bytes"], 4096);
    assert_eq!(found["warnings"], json!([]));
}

#[test]
fn the_scopes_in_wgpu_profilers_own_file_are_gpu_work() {
    let scope = |label: &str, time, nested_queries| wgpu_profiler::GpuTimerQueryResult {
        label: label.into(),
        pid: 77,
        tid: std::thread::current().id(),
        time: Some(time),
        nested_queries,
    };
    let passes = vec![
        scope("shadows", 1.0..1.25, vec![]),
        scope("lighting", 1.5..2.0, vec![]),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    wgpu_profiler::chrometrace::write_chrometrace(file.path(), &[scope("frame", 1.0..2.0, passes)])
        .unwrap();
    let found = report(std::fs::read(&file).unwrap()).json();
    assert_eq!(
        column(&found["kernels"], "total_us"),
        [("lighting", 5e5), ("shadows", 2.5e5)]
    );
}

#[test]
fn async_spans_that_overlap_under_one_id_pair_up_by_name() {
    let totals = read("async-overlap.json");
    assert_eq!(
        column(&totals["host_spans"], "total_us")[..2],
        [("parse", 35.0), ("fetch", 30.0)]
    );
}

#[test]
fn a_server_that_shares_its_clients_span_id_is_that_clients_child() {
    let found = read("shared-id.json");
    assert!(
        column(&found["host_spans"], "self_us").contains(&("client", 2.0)),
        "{found}"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_over_the_limit_is_refused_from_its_size() {
    let (sqlite, xplane) = (b"SQLite format 3\0".to_vec(), crate::helpers::xplane());
    for (start, gib, limit) in [(sqlite, 3, "2 GiB"), (xplane, 17, "--max-unpacked-mib")] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, start).unwrap();
        file.as_file().set_len(gib << 30).unwrap();
        let mut limited = std::process::Command::new("sh");
        let script = r#"ulimit -v 1048576 && exec "$0" report "$1""#;
        limited.args(["-c", script, env!("CARGO_BIN_EXE_tenzr"), text(file.path())]);
        crate::helpers::run(&mut limited, "").refused(&[limit]);
    }
}
