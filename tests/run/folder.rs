//! The folder that holds the layer: who could come to own its path, and who removes it.
//!
//! As root, these tests act as two more users. As anyone else, they read owners and permissions.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ash::vk::CommandBufferUsageFlags as Usage;
use tempfile::TempDir;

use crate::harness::{gpu_names, program, tenzr_run};
use crate::raw::Gpu;
use crate::support::this_test;

const USER: u32 = 61_001;
const OTHER_USER: u32 = 61_002;
const PLACES: [&str; 4] = ["TMPDIR", "HOME", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME"];

fn own_user() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

fn is_root() -> bool {
    own_user() == 0
}

/// A folder in `/tmp` that every user can read.
fn stage() -> TempDir {
    let stage = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&stage, Permissions::from_mode(0o755)).unwrap();
    stage
}

/// The owner is only given where the test can do that.
fn make_folder(path: PathBuf, mode: u32, owner: u32) -> PathBuf {
    fs::create_dir(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    if is_root() {
        chown(&path, Some(owner), Some(owner)).unwrap();
    }
    path
}

fn names_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    names.sort();
    names
}

/// The build's folder may be closed to other users.
fn put_on_stage(executable: &Path, stage: &Path) -> PathBuf {
    let copy = stage.join(executable.file_name().unwrap());
    if !copy.exists() && fs::hard_link(executable, &copy).is_err() {
        fs::copy(executable, &copy).unwrap();
    }
    copy
}

/// The same command, run by a user who is not root.
fn unprivileged(command: Command, stage: &Path) -> Command {
    if !is_root() {
        return command;
    }
    let mut copy = Command::new(put_on_stage(command.get_program().as_ref(), stage));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => copy.env(name, value),
            None => copy.env_remove(name),
        };
    }
    copy.args(command.get_args()).current_dir(stage);
    copy.uid(USER).gid(USER);
    copy
}

/// A run whose program waits for the end of its input.
struct Waiting {
    command: Child,
    /// Each path that the run has put in a variable.
    paths: Vec<PathBuf>,
}

impl Waiting {
    fn start(mut command: Command, place: &Path) -> Self {
        command.envs(PLACES.map(|name| (name, place)));
        command.env("XDG_DATA_DIRS", "/usr/share");
        command.env("VK_IMPLICIT_LAYER_PATH", "/usr/share");
        let script = r#"echo "$TENZR_RUN_FOLDER:$XDG_DATA_DIRS:$VK_IMPLICIT_LAYER_PATH"; read end"#;
        command.args(["sh", "-c", script]).stderr(Stdio::null());
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut command = command.spawn().unwrap();
        let mut line = String::new();
        let mut output = BufReader::new(command.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        let paths = std::env::split_paths(line.trim_end());
        let paths = Vec::from_iter(paths.filter(|path| path != Path::new("/usr/share")));
        assert_eq!(paths.len(), 3, "{line}");
        Self { command, paths }
    }

    fn end(&mut self) {
        self.command.wait().unwrap();
    }

    fn kill(&mut self) {
        self.command.kill().unwrap();
        self.end();
    }
}

#[track_caller]
fn assert_nobody_else_can_make(path: &Path, user: u32) {
    if is_root() {
        let mut mkdir = Command::new("mkdir");
        mkdir.arg("-p").arg(path.join("planted"));
        let output = mkdir.uid(OTHER_USER).gid(OTHER_USER).output().unwrap();
        assert!(!output.status.success(), "another user made {path:?}");
    }
    for folder in path.ancestors() {
        if let Ok(metadata) = fs::metadata(folder) {
            let is_closed = metadata.mode() & 0o022 == 0 && [0, user].contains(&metadata.uid());
            assert!(
                is_closed,
                "others can change {folder:?}, on the way to {path:?}"
            );
        }
    }
}

#[test]
fn no_variable_names_a_path_that_another_user_could_make_after_the_run() {
    let stage = stage();
    let at = |name| stage.path().join(name);
    let sticky = make_folder(at("sticky"), 0o1777, 0);
    symlink(&sticky, at("link")).unwrap();
    let places = [
        make_folder(at("open"), 0o777, 0),
        make_folder(at("theirs"), 0o1777, OTHER_USER),
        // It is private for now, but anyone can make it again once its owner has removed it.
        make_folder(sticky.join("private"), 0o700, USER),
        at("link"),
        sticky,
    ];
    for place in &places {
        make_folder(place.join(".cache"), 0o700, USER);
        for end in [Waiting::end, Waiting::kill] {
            let user = if is_root() { USER } else { own_user() };
            let commands = [
                (tenzr_run(), own_user()),
                (unprivileged(tenzr_run(), stage.path()), user),
            ];
            for (command, user) in commands {
                let mut run = Waiting::start(command, place);
                assert!(run.paths.iter().all(|path| path.is_dir()));
                end(&mut run);
                for path in &run.paths {
                    assert_nobody_else_can_make(path, user);
                }
            }
        }
        fs::remove_dir_all(place.join(".cache")).unwrap();
    }
    // This removes what the last killed run has left outside the stage.
    Waiting::start(tenzr_run(), stage.path()).end();
}

#[test]
fn a_later_run_removes_the_folder_that_a_killed_one_gave_its_program() {
    let temporary = tempfile::tempdir().unwrap();
    let run = |script| {
        let mut command = tenzr_run();
        command.env("TMPDIR", temporary.path());
        command.args(["sh", "-c", script]).output().unwrap().stdout
    };
    let folder = run(r#"printf %s "$TENZR_RUN_FOLDER"; kill -KILL $PPID"#);
    let folder = PathBuf::from(String::from_utf8(folder).unwrap());
    assert!(folder.is_absolute());
    run("true");
    // Another test's run may be removing it at this moment, and holds this lock until it is done.
    if let Ok(lock) = (fs::File::options().write(true)).open(folder.join("command.lock")) {
        // SAFETY: the descriptor is open.
        assert_eq!(unsafe { libc::lockf(lock.as_raw_fd(), libc::F_LOCK, 0) }, 0);
    }
    assert!(!folder.join("libtenzr_vulkan.so").exists());
    assert_eq!(names_in(temporary.path()), [] as [PathBuf; 0]);
}

#[test]
fn a_user_with_no_folder_of_their_own_is_traced_with_parents_from_a_private_path() {
    for home in ["missing", "read-only"] {
        let run = program(|| {
            use tracing_subscriber::prelude::*;
            tracing_subscriber::registry()
                .with(tenzr::TenzrLayer)
                .init();
            println!("folder {}", std::env::var("TENZR_RUN_FOLDER").unwrap());
            let gpu = Gpu::open();
            let _request = tracing::info_span!("request").entered();
            gpu.submit(0, &[gpu.counting(Usage::empty(), 3)]);
            assert_eq!(gpu.total(), 3);
        });
        let stage = stage();
        make_folder(stage.path().join("read-only"), 0o555, USER);
        let temporary = make_folder(stage.path().join("a:b"), 0o1777, 0);
        let executable = put_on_stage(&std::env::current_exe().unwrap(), stage.path());
        let outcome = run
            .env("HOME", stage.path().join(home))
            .env("TMPDIR", &temporary)
            .env("XDG_RUNTIME_DIR", "")
            .env("XDG_CACHE_HOME", "")
            .through_shell(r#""$@"; exit"#)
            .replace(|command| unprivileged(command, stage.path()), executable)
            .succeed();
        assert_eq!(gpu_names(&outcome.spans), ["gpu_kernel: count"]);
        let kernel = outcome.spans.one("gpu_kernel: count");
        assert!(kernel.is_child_of(outcome.spans.one("request")));
        assert!(
            outcome.stdout.contains("folder /proc/"),
            "{}",
            outcome.stdout
        );
        assert!(!names_in(&temporary).iter().any(|path| {
            let name = path.file_name().unwrap().to_string_lossy();
            name.starts_with("tenzr")
        }));
    }
}

#[test]
fn a_program_loads_no_library_that_another_user_owns_or_can_change() {
    if std::env::var_os("TENZR_RUN_FOLDER").is_some() {
        let (_layer, guard) = tenzr::TenzrLayer::builder().otlp(false).build().unwrap();
        return guard.shutdown().unwrap();
    }
    let stage = stage();
    let (source, built) = (stage.path().join("a.c"), stage.path().join("a.so"));
    let code = r#"int puts(const char *);
        __attribute__((constructor)) static void announce(void) { puts("it was loaded"); }"#;
    fs::write(&source, code).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args([&built, &source]);
    assert!(cc.status().unwrap().success());

    // The folder's mode and owner, the file's mode and owner, and whether it is loaded.
    let mut cases = vec![
        (0o700, 0, 0o664, 0, true),
        (0o755, 0, 0o644, 0, true),
        (0o777, 0, 0o644, 0, false),
        (0o1777, 0, 0o644, 0, false),
        (0o755, 0, 0o666, 0, false),
    ];
    if is_root() {
        cases.push((0o755, OTHER_USER, 0o644, OTHER_USER, false));
        cases.push((0o755, OTHER_USER, 0o644, 0, false));
        cases.push((0o755, 0, 0o644, OTHER_USER, false));
    }
    for (index, case) in cases.into_iter().enumerate() {
        let (folder_mode, folder_owner, file_mode, file_owner, is_loaded) = case;
        let folder = stage.path().join(index.to_string());
        let folder = make_folder(folder, folder_mode, folder_owner);
        let library = folder.join("libtenzr_vulkan.so");
        fs::copy(&built, &library).unwrap();
        fs::set_permissions(&library, Permissions::from_mode(file_mode)).unwrap();
        if is_root() {
            chown(&library, Some(file_owner), None).unwrap();
        }
        let mut program = this_test(&[]);
        let output = program.env("TENZR_RUN_FOLDER", folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(stdout.contains("it was loaded"), is_loaded, "case {index}");
        let is_said = stderr.contains("another user owns or can change");
        assert_eq!(is_said, !is_loaded, "case {index}: {stderr}");
    }
}

#[test]
fn a_later_run_removes_what_a_killed_one_left_and_nothing_of_a_living_one() {
    let stage = stage();
    let place = make_folder(stage.path().join("shared"), 0o1777, 0);
    let start = || Waiting::start(unprivileged(tenzr_run(), stage.path()), &place);
    let mut living = start();
    let of_living = names_in(&place);
    start().kill();
    assert!(names_in(&place).len() > of_living.len());

    start().end();
    assert_eq!(names_in(&place), of_living);
    assert!(living.paths[0].join("libtenzr_vulkan.so").exists());
    living.end();
    assert_eq!(names_in(&place), [] as [PathBuf; 0]);
}

#[test]
fn a_sweep_follows_no_link_and_leaves_other_users_folders() {
    let stage = stage();
    let [place, elsewhere] =
        ["shared", "elsewhere"].map(|name| make_folder(stage.path().join(name), 0o1777, 0));
    // Whoever runs it, a run that is to write a page has a folder in `TMPDIR`.
    let for_page = || {
        let mut command = tenzr_run();
        command.arg("-o").arg(stage.path().join("page.html"));
        command
    };
    // A real stale folder, which only a link in the swept place leads to.
    Waiting::start(for_page(), &elsewhere).kill();
    let target = names_in(&elsewhere).remove(0);
    fs::write(target.join("precious"), "").unwrap();
    symlink(&target, place.join("tenzr-run-link")).unwrap();
    if is_root() {
        Waiting::start(unprivileged(tenzr_run(), stage.path()), &place).kill();
    }
    let to_keep = names_in(&place);
    // And one in the swept place, with a link inside it.
    Waiting::start(for_page(), &place).kill();
    let mut stale = names_in(&place);
    stale.retain(|path| !to_keep.contains(path));
    symlink(&target, stale[0].join("link")).unwrap();

    Waiting::start(for_page(), &place).end();
    assert_eq!(names_in(&place), to_keep);
    assert!(target.join("precious").exists());
}
