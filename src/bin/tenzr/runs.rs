//! Finding a `tenzr run` of this user's, for `top` and `capture`.
//!
//! A run keeps a descriptor of the folder that has its socket. Linux lets only the same user see and follow
//! that, and it serves whatever `TMPDIR` the run was started with.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tenzr::__internal::run::Connection;

use crate::Result;
use crate::run::{CONTROL_SOCKET, FOLDER_PREFIX};

const HOW_TO_START: &str = "start one with `tenzr run -- PROGRAM`";

pub struct Run {
    /// The command's.
    pub id: u32,
    /// The file name of its program.
    pub program: String,
    socket: PathBuf,
}

impl Run {
    /// `wanted` is the id of the command, or of a process under it.
    pub fn find(wanted: Option<u32>) -> Result<Self> {
        if let Some(id) = wanted {
            let run = std::iter::successors(Some(id), |&id| parent_of(id)).find_map(Self::of);
            let no_run =
                || format!("process {id} is in no `tenzr run` of this user's; {HOW_TO_START}");
            return Ok(run.ok_or_else(no_run)?);
        }
        let mut runs = Vec::from_iter(process_ids().filter_map(Self::of));
        if runs.len() > 1 {
            let listed = Vec::from_iter(
                runs.iter()
                    .map(|run| format!("{} ({})", run.id, run.program)),
            );
            return Err(format!(
                "there are several runs, so give one's PID: {}",
                listed.join(", ")
            )
            .into());
        }
        Ok(runs.pop().ok_or(format!(
            "this user has no `tenzr run` going; {HOW_TO_START}"
        ))?)
    }

    fn of(id: u32) -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{id}"));
        // SAFETY: the call takes nothing and cannot fail.
        let is_own = process.metadata().ok()?.uid() == unsafe { libc::geteuid() };
        let line = fs::read(process.join("cmdline")).ok().filter(|_| is_own)?;
        if !line.split(|&byte| byte == 0).any(|word| word == b"run") {
            return None;
        }
        let is_run_folder = |descriptor: &PathBuf| {
            let target = fs::read_link(descriptor).unwrap_or_default();
            let name = target.file_name().unwrap_or_default();
            name.to_string_lossy().starts_with(FOLDER_PREFIX)
        };
        let descriptors = fs::read_dir(process.join("fd")).ok()?.flatten();
        let folder = (descriptors.map(|entry| entry.path()).filter(is_run_folder))
            .find(|folder| folder.join(CONTROL_SOCKET).exists())?;
        Some(Self {
            id,
            program: fs::read_to_string(folder.join(crate::run::PROGRAM_FILE)).ok()?,
            socket: folder.join(CONTROL_SOCKET),
        })
    }

    /// Puts one question to it.
    pub fn ask<T>(&self, question: impl FnOnce(Connection) -> io::Result<T>) -> Result<T> {
        Connection::open(&self.socket)
            .and_then(question)
            .map_err(|error| {
                use io::ErrorKind::*;
                let id = self.id;
                match error.kind() {
                    NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => {
                        format!("the run {id} has ended")
                    }
                    WouldBlock | TimedOut => {
                        format!("the run {id} does not answer; it may be stopped")
                    }
                    _ => format!("cannot ask the run {id}: {error}"),
                }
                .into()
            })
    }
}

fn process_ids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn parent_of(id: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    line.trim().parse().ok()
}
