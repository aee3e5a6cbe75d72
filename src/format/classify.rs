//! What the categories and names that profilers use mean.

use super::Kind;

/// The category of the event around a whole profile. In lower case, it is anyone's word.
pub(crate) const PYTORCH_BRACKET: &str = "Trace";
/// The categories of the host spans that `tenzr run` makes from outside the program.
pub(crate) const PROXIED: &str = "tenzr_proxy";
pub(crate) const FRAME: &str = "tenzr_frame";
/// The name of a graph whose nodes were not traced.
pub(crate) const WHOLE_GRAPH: &str = "CUDA graph";

/// The kind that a Chrome category stands for. PyTorch capitalised them before version 1.12.
pub(super) fn category(category: &str) -> Kind {
    const KINDS: [(&str, Kind); 16] = [
        ("kernel_dispatch", Kind::Kernel),
        ("memory_copy", Kind::Transfer),
        ("kernel", Kind::Kernel),
        ("gpu_kernel", Kind::Kernel),
        ("gpu_op", Kind::Kernel),
        ("mtia_ccp_events", Kind::Kernel),
        ("mtia_insight", Kind::Scope),
        ("gpu_memcpy", Kind::Transfer),
        ("memcpy", Kind::Transfer),
        ("gpu_transfer", Kind::Transfer),
        ("gpu_memset", Kind::Memset),
        ("memset", Kind::Memset),
        ("gpu_collective", Kind::Collective),
        ("gpu_sync", Kind::Sync),
        ("gpu_user_annotation", Kind::Scope),
        ("cuda_sync", Kind::Scope),
    ];
    if category == PYTORCH_BRACKET {
        return Kind::Scope;
    }
    let known = KINDS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(category));
    known.map_or(Kind::Host, |&(_, kind)| kind)
}

/// Whether a category that is no device work's is known to be the host's.
pub(super) fn is_host_category(category: &str) -> bool {
    const ENDINGS: [&str; 7] = [
        "runtime",
        "_api",
        "driver",
        "_op",
        "operator",
        "annotation",
        "function",
    ];
    let category = category.to_ascii_lowercase();
    ENDINGS.iter().any(|ending| category.ends_with(ending))
}

/// Whether a JAX or TensorFlow process or plane is an accelerator.
pub(super) fn is_xla_device(name: &str) -> bool {
    name.contains("/device:GPU") || name.contains("/device:TPU")
}

/// Whether a line of an XLA device holds real work. The others are views of the same work.
pub(super) fn is_xla_stream(device: &str, line: &str) -> bool {
    line.starts_with("Stream #") || (line == "XLA Ops" && device.contains("/device:TPU"))
}

/// The kind of an event on an XLA stream, which has no category.
pub(super) fn xla_work(name: &str, has_bytes: bool) -> Kind {
    let starts_with = |prefix: &str| {
        name.get(..prefix.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(prefix))
    };
    if starts_with("memset") {
        Kind::Memset
    } else if has_bytes
        || [
            "memcpy",
            "CopyDeviceTo",
            "CopyHostTo",
            "copy-start",
            "copy-done",
        ]
        .into_iter()
        .any(starts_with)
    {
        Kind::Transfer
    } else {
        Kind::Kernel
    }
}

/// The `size:` in XLA's `memcpy_details`.
pub(super) fn xla_copy_bytes(details: &str) -> Option<u64> {
    details
        .split(' ')
        .find_map(|part| part.strip_prefix("size:"))?
        .parse()
        .ok()
}

/// What a kernel does, by its name.
pub(super) fn kernel(name: &str) -> Kind {
    // ONNX Runtime files its copies among the kernels.
    if name.starts_with("Memcpy") {
        Kind::Transfer
    } else if name.starts_with("Memset") {
        Kind::Memset
    } else if is_collective(name) {
        Kind::Collective
    } else {
        Kind::Kernel
    }
}

/// Libraries that do nothing but communicate. They rename their kernels from release to release,
/// so any word that starts with the library's name counts.
const COMMUNICATION_LIBRARIES: [&str; 8] = [
    "nccl", "rccl", "msccl", "xccl", "oneccl", "hccl", "nvshmem", "rocshmem",
];

/// Runs of words in the kernels of engines that bring collectives of their own.
const COLLECTIVE_PHRASES: [&str; 31] = [
    // XLA, PyTorch's symmetric memory, TensorRT-LLM, FlashInfer and most others.
    " all reduce ",
    " allreduce ",
    " all gather ",
    " allgather ",
    " reduce scatter ",
    " reducescatter ",
    " all to all ",
    " alltoall ",
    " alltoallv ",
    " collective permute ",
    " collective broadcast ",
    " multimem ",
    " symmetric memory ",
    // vLLM, SGLang and AITER.
    " cross device reduce ",
    " quickreduce ",
    // Transformer Engine.
    " userbuffers ",
    " kuserbuffers ",
    // Expert parallelism: DeepEP, pplx-kernels, MoRI and TensorRT-LLM.
    " deep ep ",
    " a 2 a ",
    " all 2 all ",
    " ep dispatch ",
    " ep combine ",
    " pplx ",
    " internode ",
    " intranode ",
    " inter node ",
    " intra node ",
    " notify dispatch ",
    " cached notify ",
    " rdma ",
    " ccl ",
];

fn is_collective(name: &str) -> bool {
    // Inductor names a fused kernel after every operation near it, collectives too.
    const FUSED: [&str; 4] = ["triton_poi_", "triton_per_", "triton_red_", "triton_tem_"];
    if FUSED.iter().any(|prefix| name.starts_with(prefix)) {
        return false;
    }
    let has_library = name.split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
        let starts = |library: &&str| {
            word.get(..library.len())
                .is_some_and(|head| head.eq_ignore_ascii_case(library))
        };
        COMMUNICATION_LIBRARIES.iter().any(starts)
    });
    // Template arguments, parameters and an XLA operation's operands say nothing of what it is.
    let name = name.replace("(anonymous namespace)", "");
    let words = words(name.split(['<', '(', '=']).next().unwrap_or_default());
    // A matrix product with a collective fused in, and DeepEP's `get_dispatch_layout`, compute. So does a
    // reduction over one block or warp.
    let computing = [" gemm ", " layout ", " block all ", " warp all "];
    let computes = computing.iter().any(|word| words.contains(word));
    has_library
        || (!computes
            && COLLECTIVE_PHRASES
                .iter()
                .any(|phrase| words.contains(phrase)))
}

/// The words and numbers of an identifier in any style, in lower case, each between spaces.
fn words(identifier: &str) -> String {
    let (mut words, mut previous) = (String::from(" "), ' ');
    let mut letters = identifier.chars().take(512).peekable();
    while let Some(c) = letters.next() {
        let is_capital_of_word = letters.peek().is_some_and(char::is_ascii_lowercase);
        let begins_word = (c.is_ascii_uppercase()
            && (previous.is_ascii_lowercase() || is_capital_of_word))
            || c.is_ascii_digit() != previous.is_ascii_digit();
        if (begins_word || !c.is_ascii_alphanumeric()) && !words.ends_with(' ') {
            words.push(' ');
        }
        words.extend(c.is_ascii_alphanumeric().then(|| c.to_ascii_lowercase()));
        previous = c;
    }
    words + " "
}

/// Whether a kernel that is not known as a collective has a word in its name that many of those have.
pub(crate) fn may_communicate(name: &str) -> bool {
    const WORDS: [&str; 10] = [
        " dispatch ",
        " combine ",
        " barrier ",
        " exchange ",
        " comm ",
        " send ",
        " recv ",
        " p 2 p ",
        " nvlink ",
        " shmem ",
    ];
    let words = words(name.split(['<', '(']).next().unwrap_or_default());
    WORDS.iter().any(|word| words.contains(word))
}

/// Who takes part in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exchange {
    WholeGroup,
    /// A send or a receive, in which the group's other ranks have no part.
    TwoRanks,
}

/// Takes the name of an operation, such as `all_to_all`, or of its kernel.
pub(crate) fn exchange(name: &str) -> Exchange {
    let words = words(name.split(['<', '(']).next().unwrap_or_default());
    let of_two = [
        " send ",
        " recv ",
        " sendrecv ",
        " isend ",
        " irecv ",
        " coalesced ",
    ];
    let is_batch_of_collectives = words.contains(" all") || words.contains(" reduce ");
    if of_two.iter().any(|word| words.contains(word)) && !is_batch_of_collectives {
        Exchange::TwoRanks
    } else {
        Exchange::WholeGroup
    }
}

/// The operation in the name of a span with which PyTorch starts a collective on a device.
pub(crate) fn launched_collective(name: &str) -> Option<&str> {
    let (library, operation) = name.split_once(':')?;
    let is_known = COMMUNICATION_LIBRARIES.contains(&library);
    is_known.then_some(operation)
}

/// Whether a span on the host is a collective itself, and lasts until the other ranks have come.
pub(crate) fn is_host_collective(name: &str) -> bool {
    ["gloo:", "mpi:", "MPI_All", "MPI_Barrier"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// The `grid:` in XLA's `kernel_details`, in blocks.
pub(super) fn xla_workgroups(details: &str) -> Option<u64> {
    let grid = details.split(' ').find_map(|it| it.strip_prefix("grid:"))?;
    (grid.split(',')).try_fold(1_u64, |all, side| all.checked_mul(side.parse().ok()?))
}

/// The size of one element of a PyTorch `dtype`, as its profiler spells them.
pub(super) fn element_bytes(dtype: &[u8]) -> Option<u64> {
    Some(match dtype {
        b"ComplexDouble" => 16,
        b"Double" | b"Long" | b"UInt64" | b"ComplexFloat" => 8,
        b"Float" | b"Int" | b"UInt32" | b"ComplexHalf" => 4,
        b"Half" | b"BFloat16" | b"Short" | b"UInt16" => 2,
        b"Byte" | b"Char" | b"Bool" => 1,
        _ => return dtype.starts_with(b"Float8").then_some(1),
    })
}

/// Whether a host call waits for a device.
pub(super) fn is_sync(name: &str) -> bool {
    const WAITS: [&str; 14] = [
        "urEventWait",
        "urQueueFinish",
        "piEventsWait",
        "piQueueFinish",
        "clFinish",
        "clWaitForEvents",
        "vkWaitForFences",
        "vkWaitSemaphores",
        "vkQueueWaitIdle",
        "vkDeviceWaitIdle",
        "hsa_signal_wait_scacquire",
        "hsa_signal_wait_relaxed",
        "synchronizeStream",
        "synchronizeDevice",
    ];
    let is_driver = ["cu", "hip", "ze", "mtia"]
        .iter()
        .any(|api| name.starts_with(api));
    let call = name.trim_end_matches("_ptsz").trim_end_matches("_spt");
    (is_driver && call.ends_with("Synchronize"))
        || WAITS.contains(&name)
        || name.ends_with("BlockHostUntilDone")
        || name.ends_with("BlockUntilReady")
}

/// Whether a host call hands a kernel or a graph to a device.
pub(crate) fn is_launch(name: &str) -> bool {
    let is_driver = ["cu", "hip", "ze", "urEnqueue", "piEnqueue"]
        .iter()
        .any(|api| name.starts_with(api));
    is_driver && name.contains("Launch") && !name.contains("HostFunc")
}

pub(crate) fn is_graph_launch(name: &str) -> bool {
    is_launch(name) && name.contains("GraphLaunch")
}

/// Whether a host span is this function of JAX's profiler, such as `$profiler.py:91 start_trace`.
pub(crate) fn is_profiler_call(name: &str, function: &str) -> bool {
    name.strip_prefix("$profiler.py:")
        .and_then(|rest| rest.split_once(' '))
        .is_some_and(|(_, called)| called == function)
}

/// What the names of tenzr's own device spans start with, before their label.
pub(super) const PREFIXES: [(&str, Kind); 4] = [
    ("gpu_kernel: ", Kind::Kernel),
    ("gpu_transfer: ", Kind::Transfer),
    ("gpu_collective: ", Kind::Collective),
    ("gpu_sync: ", Kind::Sync),
];

/// The kind and the label of a span with one of tenzr's names.
pub(super) fn own_name(name: &str) -> (Kind, &str) {
    let split = |&(prefix, kind): &(&str, Kind)| Some((kind, name.strip_prefix(prefix)?));
    PREFIXES
        .iter()
        .find_map(split)
        .unwrap_or((Kind::Host, name))
}

/// A device's UUID without the dashes, the prefix and the capitals that only some APIs give it.
pub(super) fn plain_uuid(uuid: &str) -> Option<String> {
    let plain = uuid
        .trim_start_matches("GPU-")
        .replace('-', "")
        .to_ascii_lowercase();
    plain.contains(|digit| digit != '0').then_some(plain)
}

/// The category to write for a kind. Where PyTorch has one it is that, which other tools know.
pub(super) fn category_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Host => "span",
        Kind::Instant => "event",
        Kind::Sync => "gpu_sync",
        Kind::Kernel => "kernel",
        Kind::Memset => "gpu_memset",
        Kind::Transfer => "gpu_memcpy",
        Kind::Collective => "gpu_collective",
        Kind::Scope | Kind::Summary => "gpu_user_annotation",
    }
}

/// The attributes that stand for a span's status in formats that have none.
pub(super) const STATUS: &str = "otel.status_code";
pub(super) const STATUS_MESSAGE: &str = "otel.status_description";
