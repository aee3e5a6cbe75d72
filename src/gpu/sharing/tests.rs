use super::*;

const THRESHOLD_NS: u64 = 100_000;

/// The pipelines of a step's kernels, and the step's microseconds.
type Work = (&'static [u64], u64);

/// Plans and runs one command buffer, and returns the indices of the steps in each group.
fn run(times: &KernelTimes, buffer: &[Work]) -> Vec<Vec<usize>> {
    let mut planner = Planner::new(times);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut steps = Vec::new();
    for (index, (pipelines, _)) in buffer.iter().enumerate() {
        if planner.begin_step(times, KernelKey::new(pipelines[0], 1)) {
            groups.push(Vec::new());
        }
        for &pipeline in &pipelines[1..] {
            planner.add_kernel(KernelKey::new(pipeline, 1));
        }
        steps.push(planner.end_step(times));
        groups.last_mut().unwrap().push(index);
    }
    for group in &groups {
        let members = Vec::from_iter(group.iter().map(|&index| steps[index]));
        let duration_us: u64 = group.iter().map(|&index| buffer[index].1).sum();
        times.learn(&members, duration_us * 1_000);
    }
    groups
}

fn warmed_up(buffer: &[Work]) -> KernelTimes {
    let times = KernelTimes::new(THRESHOLD_NS);
    for _ in 0..10 {
        run(&times, buffer);
    }
    times
}

fn short_kernels(count: usize) -> Vec<Work> {
    let kernels: [Work; 3] = [(&[1], 5), (&[2], 3), (&[3], 7)];
    kernels.into_iter().cycle().take(count).collect()
}

#[test]
fn new_kernels_are_timed_apart_and_short_ones_then_share_a_stamp_for_each_threshold() {
    let buffer = short_kernels(1_000);
    let times = KernelTimes::new(THRESHOLD_NS);
    assert_eq!(run(&times, &buffer).len(), 1_000);
    run(&times, &buffer);
    for _ in 0..20 {
        let stamps = run(&times, &buffer).len();
        assert!((50..80).contains(&stamps), "{stamps} for 5 ms of work");
    }
}

#[test]
fn a_long_step_is_timed_apart_even_if_it_begins_with_a_kernel_that_is_short_by_itself() {
    for long in [(&[9][..], 400), (&[1, 9], 400)] {
        let mut buffer = short_kernels(200);
        let times = warmed_up(&buffer);
        buffer[101] = long;
        run(&times, &buffer);
        for request in 0..300 {
            let groups = run(&times, &buffer);
            assert!(groups.contains(&vec![101]), "{long:?} in request {request}");
            assert!(request < 10 || groups.len() < 30, "{} stamps", groups.len());
        }
    }
}

/// A hundred of one short kernel, but the one at `position` overlaps another.
fn run_of_one_kernel(position: usize, step_us: u64) -> Vec<Work> {
    let mut buffer: Vec<Work> = vec![(&[1], 2); 100];
    buffer[position] = (&[1, 9], step_us);
    buffer
}

#[test]
fn a_long_step_is_timed_apart_after_a_run_of_its_first_kernel() {
    for warm_up_us in [4, 1_100] {
        let times = warmed_up(&run_of_one_kernel(70, warm_up_us));
        let buffer = run_of_one_kernel(70, 1_100);
        run(&times, &buffer);
        for request in 0..300 {
            let groups = run(&times, &buffer);
            assert!(groups.contains(&vec![70]), "request {request}");
            assert!(request < 10 || groups.len() < 30, "{} stamps", groups.len());
        }
    }
}

#[test]
fn a_long_step_that_keeps_moving_is_timed_apart_until_it_is_short_again() {
    // One that was short has to be long twice, since once may be a stall.
    for (warm_up_us, requests_to_notice) in [(1_100, 1), (4, 2)] {
        let times = warmed_up(&run_of_one_kernel(50, warm_up_us));
        let shared = Vec::from_iter((0..300).filter(|request| {
            let position = 1 + request * 37 % 99;
            !run(&times, &run_of_one_kernel(position, 1_100)).contains(&vec![position])
        }));
        assert!(shared.len() <= requests_to_notice, "{shared:?}");
        for request in 0..100 {
            let stamps = run(&times, &run_of_one_kernel(1 + request * 37 % 99, 4)).len();
            assert!(request < 50 || stamps < 30, "{stamps} in request {request}");
        }
    }
}

#[test]
fn short_steps_of_overlapping_kernels_share_stamps_too() {
    let buffer = [(&[1, 2][..], 6), (&[3, 4, 5], 4)].repeat(500);
    assert!(run(&warmed_up(&buffer), &buffer).len() < 80);
}

#[test]
fn a_kernel_that_becomes_long_is_timed_apart_from_the_next_request_on() {
    let mut buffer = short_kernels(200);
    buffer[77] = (&[9], 5);
    let times = warmed_up(&buffer);
    buffer[77].1 = 2_000;
    run(&times, &buffer);
    for _ in 0..300 {
        assert!(run(&times, &buffer).contains(&vec![77]));
    }
}

#[test]
fn a_kernel_that_is_long_in_one_place_only_is_timed_apart_there() {
    let mut buffer = short_kernels(900);
    buffer.extend([(&[8][..], 5), (&[1], 3_000)]);
    let times = warmed_up(&buffer);
    for _ in 0..100 {
        assert!(run(&times, &buffer).contains(&vec![901]));
    }
}

#[test]
fn a_stall_in_every_request_costs_few_stamps() {
    let buffer = short_kernels(1_000);
    let times = warmed_up(&buffer);
    for request in 0..100 {
        let mut stalled = buffer.clone();
        stalled[request * 7].1 += 3_000;
        let stamps = run(&times, &stalled).len();
        assert!(stamps < 140, "{stamps} in request {request}");
    }
}

#[test]
fn an_estimate_follows_a_change_that_is_too_small_to_make_a_group_run_long() {
    let mut buffer = short_kernels(30);
    buffer[10] = (&[9], 5);
    let times = warmed_up(&buffer);
    buffer[10].1 = 15;
    for _ in 0..3_000 {
        run(&times, &buffer);
    }
    let estimate_ns = times.forecast(KernelKey::new(9, 1)).unwrap().estimate_ns;
    assert!((14_000..=15_000).contains(&estimate_ns), "{estimate_ns}");
}

#[test]
fn after_a_flood_of_sizes_that_occur_once_short_kernels_share_again() {
    let times = KernelTimes::new(THRESHOLD_NS);
    let mut planner = Planner::new(&times);
    for size in 0..100_000 {
        planner.begin_step(&times, KernelKey::new(7, size));
        times.learn(&[planner.end_step(&times)], 1_000_000);
    }
    let buffer = short_kernels(1_000);
    run(&times, &buffer);
    assert!(run(&times, &buffer).len() < 100);
}

#[test]
fn with_a_threshold_of_zero_nothing_is_shared() {
    let times = KernelTimes::new(0);
    for _ in 0..10 {
        assert_eq!(run(&times, &short_kernels(100)).len(), 100);
    }
}
