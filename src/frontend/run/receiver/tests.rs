use proptest::prelude::*;

use super::super::wire::{Batch, Event, Kind, Message, Wire, Work};
use super::bursts::Bursts;
use super::intervals::{Intervals, Timed};
use super::stream::whole_messages;
use super::*;
use crate::Sampler;
use crate::frontend::naming::LabelStack;
use crate::frontend::naming::{Claims, Name, Origin};
use crate::gpu::Window;

const MS: u64 = 1_000_000;

fn trace() -> Option<SpanContext> {
    Some(Sampler::always_on().new_trace())
}

/// `(name` begins a label and `)` ends one, `[` and `]` are the program's own timestamps, and any
/// other word is a dispatch. It has no name if it begins with `main`, and only its shader's if it
/// has a dot. A timestamp follows it, unless it ends with `&` and overlaps the next dispatch, or ends
/// with `,` and is in a group with it.
fn events(script: &str) -> Vec<Event> {
    let origin = |word: &str| match word {
        _ if word.starts_with("main") => Origin::Invented,
        _ if word.contains('.') => Origin::Borrowed,
        _ => Origin::Own,
    };
    let mut events = vec![Event::Stamp { is_exact: true }];
    for word in script.split(' ') {
        match (word, word.strip_prefix('(')) {
            (_, Some(name)) => events.push(Event::BeginLabel { name: name.into() }),
            (")", _) => events.push(Event::EndLabel),
            ("[" | "]", _) => events.push(Event::OwnTimestamp {
                is_start: word == "[",
            }),
            _ => {
                let name = word.trim_end_matches(['&', ',']);
                let work = Work {
                    name: Name::new(name.into(), origin(name)),
                    outer_label: None,
                    kind: Kind::Dispatches {
                        count: 1,
                        workgroups: None,
                    },
                    ends_step: !word.ends_with('&'),
                    expected_ns: 5_000,
                    repeats: 0,
                };
                events.push(Event::Work { work });
                if name == word {
                    events.push(Event::Stamp { is_exact: true });
                }
            }
        }
    }
    events
}

fn batch(script: &str) -> Batch {
    Batch {
        id: 3,
        obstacle: None,
        queue: 1,
        submitted_ns: 5,
        may_have_parents: false,
        events: events(script),
    }
}

fn timed(labels: &mut LabelStack, script: &str) -> Timed {
    let intervals = Intervals::of(batch(script), labels, Granularity::Barrier, |_| trace());
    let window = Window {
        not_before_ns: 0,
        not_after_ns: 0,
    };
    intervals.with_ticks(&[1; 1_000], window, &Claims::default())
}

fn paths(timed: Timed) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for scope in timed.scopes {
        let outer = scope.enclosing.map_or("", |index| &paths[index]);
        paths.push(format!("{outer}/{}", scope.label));
    }
    paths
}

#[test]
fn a_label_names_anonymous_work_and_encloses_the_rest() {
    let script = "(step (blur main ) (add add ) (pass mul mul ) ) main";
    let listed = timed(&mut LabelStack::default(), script);
    let expected = [
        "/step",
        "/step/blur",
        "/step/add",
        "/step/pass",
        "/step/pass/mul",
        "/step/pass/mul",
        "/main",
    ];
    assert_eq!(paths(listed), expected);
}

#[test]
fn a_label_outranks_a_shaders_name_only_if_it_says_more() {
    let named = |script| paths(timed(&mut LabelStack::default(), script));
    assert_eq!(named("(light a.comp a.comp )"), ["/light", "/light"]);
    assert_eq!(named("(Pass a.comp )"), ["/Pass", "/Pass/a.comp"]);
    let step = ["/step", "/step/a.comp", "/step/b.comp"];
    assert_eq!(named("(step a.comp b.comp )"), step);
}

#[test]
fn one_label_on_two_nameless_pipelines_names_them_alike_in_either_order() {
    let named = |script| paths(timed(&mut LabelStack::default(), script));
    let forwards = named("(step main1 ) (step main2 )");
    let backwards = named("(step main2 ) (step main1 )");
    assert_eq!(forwards, [&*backwards[1], &*backwards[0]]);
    assert!(forwards[0] != forwards[1] && forwards[0].starts_with("/step#"));
}

#[test]
fn a_label_stays_open_into_the_next_submit() {
    let mut labels = LabelStack::default();
    assert!(timed(&mut labels, "(step").scopes.is_empty());
    let listed = timed(&mut labels, "add ) ) mul");
    assert_eq!(paths(listed), ["/step", "/step/add", "/mul"]);
}

#[test]
fn labels_that_never_end_stop_nesting_and_later_ones_still_pair_up() {
    let script = "(leak ".repeat(10_000) + "(pass ) add";
    let listed = timed(&mut LabelStack::default(), &script);
    assert_eq!(paths(listed).pop().unwrap(), "/leak".repeat(32) + "/add");
}

#[test]
fn work_between_the_programs_own_timestamps_is_left_out() {
    let listed = timed(&mut LabelStack::default(), "[ [ add ] add ] mul");
    assert_eq!(paths(listed), ["/mul"]);
}

/// The extents of the roots, in milliseconds, for batches that each take 1 ms. `None` is a present.
fn roots(submits: impl IntoIterator<Item = Option<u64>>) -> Vec<(u64, u64)> {
    let (mut bursts, mut roots) = (Bursts::default(), Vec::new());
    for submit in submits {
        let Some(submitted_ms) = submit else {
            bursts.present();
            continue;
        };
        bursts.advance(submitted_ms * MS);
        bursts.context(submitted_ms * MS, trace).unwrap();
        let id = bursts.add_batch(1, 1).unwrap();
        bursts.finish_batch(id, (submitted_ms + 1) * MS);
    }
    bursts.take_roots(true, |root| {
        roots.push((root.head.start_ns / MS, root.head.end_ns / MS))
    });
    roots
}

#[test]
fn a_pause_ends_a_burst_but_only_a_present_ends_a_frame() {
    assert_eq!(roots([0, 10, 100].map(Some)), [(0, 11), (100, 101)]);
    let frames = [None, Some(0), Some(100), None, Some(102)];
    assert_eq!(roots(frames), [(0, 101), (102, 103)]);
}

#[test]
fn work_that_never_pauses_gets_a_trace_each_second() {
    let submits = (0..200).map(|index| Some(index * 10));
    assert_eq!(roots(submits), [(0, 991), (1_000, 1_991)]);
}

fn framed(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.put(&mut bytes);
    [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_order_of_labels_gives_scopes_after_those_that_enclose_them(
        words in prop::collection::vec(
            prop::sample::select(&["(a", "(b", "(", ")", "a", "main", "main2", "b.c", "a&", "main&", "c,"][..]), 1..200,
        ),
    ) {
        let listed = timed(&mut LabelStack::default(), &(words.join(" ") + " last"));
        let scopes = listed.scopes;
        let work = words.iter().filter(|word| word.starts_with(char::is_alphabetic)).count();
        let counts = scopes.iter().map(|scope| scope.work.dispatches.count as usize);
        prop_assert_eq!(counts.sum::<usize>(), work + 1);
        for member in scopes.iter().filter(|scope| scope.timing == crate::gpu::Timing::Shared) {
            prop_assert_ne!(member.work.dispatches.count, 0);
        }
        for (index, scope) in scopes.iter().enumerate() {
            prop_assert!(scope.enclosing.map_or(scope.context.is_some(), |outer| outer < index));
        }
    }

    #[test]
    fn messages_arrive_whole_however_the_stream_is_cut(size in 1..64usize) {
        let batch = batch("(é [ main ] )");
        let sent = [Message::Submitted { batch }, Message::Presented { time_ns: 7 }];
        let (mut unread, mut received) = (Vec::new(), Vec::new());
        for piece in sent.iter().flat_map(framed).collect::<Vec<_>>().chunks(size) {
            unread.extend(piece);
            let taken = whole_messages(&unread, |message| received.push(message)).unwrap();
            unread.drain(..taken);
        }
        prop_assert_eq!(received, sent);
    }
}
