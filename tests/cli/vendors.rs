//! The files of Jaeger, Nsight Systems, rocprofv3 and TPUs, and those that have to be converted.

use rusqlite::{Connection, MAIN_DB};
use serde_json::json;

use crate::helpers::{FIXTURE, column, gzip, message, report, tenzr};

pub const JAEGER: &str = r#"{"data":[{"traceID":"a1","spans":[
{"traceID":"a1","spanID":"1","operationName":"request","references":[{"refType":"FOLLOWS_FROM","spanID":"2"}],
 "startTime":1700000000000000,"duration":900,"processID":"p1",
 "logs":[{"timestamp":1700000000000005,"fields":[{"key":"event","type":"string","value":"cache miss"}]}]},
{"traceID":"a1","spanID":"2","operationName":"gpu_kernel: matmul","references":[{"refType":"CHILD_OF","spanID":"1"}],
 "startTime":1700000000000300,"duration":500,"processID":"p1","tags":[
 {"key":"gpu.queue_wait_us","type":"int64","value":200},{"key":"gpu.device.name","type":"string","value":"Model X"}]}],
"processes":{"p1":{"serviceName":"infer","tags":[]}},"warnings":null}],"total":0,"errors":null}"#;

pub const ROCPROF: &str = r#"{"rocprofiler-sdk-tool":[{"metadata":{"pid":7,"command":["--token=SECRET"]},
"agents":[{"id":{"handle":5},"type":1,"gpu_index":-1},{"id":{"handle":6},"type":2,"gpu_index":3,"product_name":"MI300X"}],
"strings":{"buffer_records":[{"operations":["hipLaunchKernel"]},{"operations":["","MEMORY_COPY_DEVICE_TO_HOST"]}],
 "marker_api":[{"key":9,"value":"forward"}]},
"kernel_symbols":[{"kernel_id":4,"kernel_name":"_Z4gemm.kd","formatted_kernel_name":"gemm"}],
"buffer_records":{
"kernel_dispatch":[{"thread_id":7,"correlation_id":{"internal":1,"external":0},"start_timestamp":30000,"end_timestamp":90000,
 "dispatch_info":{"agent_id":{"handle":6},"queue_id":{"handle":1},"kernel_id":4}}],
"hip_api":[{"kind":0,"operation":0,"thread_id":7,"correlation_id":{"internal":1},"start_timestamp":20000,"end_timestamp":25000}],
"marker_api":[{"thread_id":7,"correlation_id":{"internal":9},"start_timestamp":10000,"end_timestamp":28000}],
"memory_copy":[{"kind":1,"operation":1,"start_timestamp":90000,"end_timestamp":95000,"bytes":64,
 "dst_agent_id":{"handle":5},"src_agent_id":{"handle":6}}]}}]}"#;

fn sqlite(script: &str) -> Vec<u8> {
    let mut database = Connection::open_in_memory().unwrap();
    database
        .execute_batch(&format!("PRAGMA page_size = 512; {script}"))
        .unwrap();
    database.serialize(MAIN_DB).unwrap().to_vec()
}

/// Two processes that use one correlation id, of which the first has a range around its launch.
pub fn nsys() -> Vec<u8> {
    sqlite(
        "CREATE TABLE StringIds (id, value);
         INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel_v7000'), (3, 'TOKEN=SECRET');
         CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
         INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'TOKEN=SECRET');
         CREATE TABLE TARGET_INFO_GPU (id, name);
         INSERT INTO TARGET_INFO_GPU VALUES (0, 'H100');
         CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId, deviceId, streamId, demangledName);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (9000, 19000, 1 << 24, 5, 0, 7, 1), (9000, 12000, 2 << 24, 5, 1, 7, 1);
         CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
         INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (2000, 3000, (1 << 24) + 1, 5, 2), (4000, 5000, (2 << 24) + 2, 5, 2);
         CREATE TABLE NVTX_EVENTS (start, end, globalTid, text, textId, eventType);
         INSERT INTO NVTX_EVENTS VALUES (1000, 4000, (1 << 24) + 1, 'aten::mm, op_id = 3', NULL, 59), (0, NULL, 0, 'domain', NULL, 75);",
    )
}

#[test]
fn jaegers_json_has_the_parents_the_waits_and_the_events() {
    let found = report(JAEGER).json();
    assert_eq!(column(&found["devices"], "busy_us"), [("Model X", 500.0)]);
    assert_eq!(
        column(&found["requests"], "queue_wait_us"),
        [("request", 200.0)]
    );
    assert!(
        tenzr(&["convert", "-", "-"], JAEGER)
            .stdout
            .contains("cache miss")
    );
    let one_trace = &serde_json::from_str::<serde_json::Value>(JAEGER).unwrap()["data"][0];
    assert_eq!(report(one_trace.to_string()).json(), found);
    let wrapped =
        report(JAEGER.replace("\"duration\":500", "\"duration\":18446744073709551000")).json();
    assert_eq!(
        column(&wrapped["host_spans"], "total_us"),
        [("request", 900.0)]
    );
    report(r#"{"data":[{"name":"left-pad"}]}"#).refused(&["not a trace"]);
}

#[test]
fn rocprofs_json_has_kernels_copies_calls_and_markers() {
    let found = report(ROCPROF).json();
    assert_eq!(
        column(&found["devices"], "busy_us"),
        [("GPU 3 (MI300X)", 65.0)]
    );
    assert_eq!(
        column(&found["transfers"], "bytes"),
        [("MEMORY_COPY_DEVICE_TO_HOST", 64.0)]
    );
    assert_eq!(
        column(&found["launchers"], "device_us"),
        [("forward", 60.0)]
    );
}

#[test]
fn an_nsys_export_keeps_each_processs_launches_apart() {
    let found = report(gzip(nsys())).json();
    assert_eq!(
        column(&found["devices"], "busy_us"),
        [("GPU 0 (H100)", 10.0), ("GPU 1", 3.0)]
    );
    assert_eq!(
        column(&found["launchers"], "device_us"),
        [("aten::mm", 10.0), ("cudaLaunchKernel", 3.0)]
    );
    assert_eq!(found["warnings"], json!([]));
}

#[test]
fn a_programs_environment_and_command_line_stay_in_its_profile() {
    for profile in [nsys(), ROCPROF.into()] {
        let converted = tenzr(&["convert", "-", "-"], profile).stdout;
        assert!(
            converted.contains("gemm") && !converted.contains("SECRET"),
            "{converted}"
        );
    }
}

#[test]
fn other_sqlite_files_are_refused_and_their_views_are_not_run() {
    let endless = "CREATE VIEW NVTX_EVENTS AS WITH RECURSIVE n(start) AS \
                   (SELECT 1 UNION ALL SELECT start FROM n) SELECT * FROM n WHERE start = 0";
    report(sqlite(endless)).refused(&["not a trace", "Nsight Systems"]);
    report(&nsys()[..1500]).refused(&["damaged SQLite"]);
}

#[test]
fn a_format_that_needs_converting_is_named_with_the_command() {
    report("NVIDIA Tegra Profiler Report 2025@1@0@0.\0").refused(&["nsys export --type sqlite"]);
    let clock_snapshot = message(
        &[],
        &[(6, &message(&[], &[(1, &message(&[(1, 6), (2, 99)], &[]))]))],
    );
    report(message(&[], &[(1, &clock_snapshot)])).refused(&["Perfetto", "traceconv json"]);
}

#[test]
fn zstd_has_the_limits_of_gzip() {
    let packed = zstd::encode_all(FIXTURE.as_bytes(), 3).unwrap();
    assert_eq!(report(&packed).json(), report(FIXTURE).json());
    let bomb = zstd::encode_all(format!("[{}]", " ".repeat(3 << 20)).as_bytes(), 3).unwrap();
    tenzr(&["report", "-", "--max-unpacked-mib", "1"], bomb).refused(&["over the limit"]);
    report([&packed[..4], &[0xff; 40]].concat()).refused(&["damaged gzip or zstd"]);
}

/// A device's plane with `count` events of a microsecond on one line, which share a stat.
fn plane(device: &str, line: &str, count: u64, stat: &[u8]) -> Vec<u8> {
    let events = Vec::from_iter(
        (0..count).map(|at| message(&[(1, 1), (2, at * 1_000_000), (3, 1_000_000)], &[])),
    );
    let mut parts = vec![(2, line.as_bytes())];
    parts.extend(events.iter().map(|event| (4, &event[..])));
    let metadata = message(
        &[(1, 1)],
        &[(2, b"fusion"), (5, &message(&[(1, 1)], &[(5, stat)]))],
    );
    let entry = message(&[(1, 1)], &[(2, &metadata)]);
    let plane = message(
        &[(1, 1)],
        &[
            (2, device.as_bytes()),
            (3, &message(&[(1, 1)], &parts)),
            (4, &entry),
        ],
    );
    message(&[], &[(1, &plane)])
}

#[test]
fn a_tpus_operations_are_work_and_an_unknown_line_gets_a_warning() {
    let found = report(plane("/device:TPU:0", "XLA Ops", 3, b"")).json();
    assert_eq!(
        column(&found["devices"], "busy_us"),
        [("/device:TPU:0", 3.0)]
    );
    let found = report(plane("/device:TPU:0", "Tensor Lanes", 3, b"")).json();
    assert_eq!(found["devices"][0]["busy_us"], 3.0);
    assert!(
        found["warnings"].to_string().contains("Tensor Lanes"),
        "{found}"
    );
}

#[test]
fn a_large_stat_that_many_events_share_is_kept_once() {
    let file = plane("/device:GPU:0", "Stream #1", 100_000, &[b'x'; 1 << 20]);
    let converted = tenzr(&["convert", "-", "-"], &file).stdout;
    assert!(
        (1 << 20..20 << 20).contains(&converted.len()),
        "{}",
        converted.len()
    );
}
